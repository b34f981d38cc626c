//! What clients see of all that has been learned.

use crate::Orchestrator;
use agentmesh_core::learning::statistics::Sample;
use agentmesh_core::learning::{Alert, Band, Part, Record, Tally};
use agentmesh_definition::Mode;
use agentmesh_messages::{Millis, Name};
use agentmesh_transport::now;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

#[derive(Serialize, Deserialize)]
pub struct DriftView {
    pub role: Name,
    pub alerts: Vec<Alert>,
    /// The oldest first.
    pub windows: Vec<Window>,
    pub reliability: Vec<Band>,
    /// Absent while there are too few verdicts.
    pub calibration_error: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Window {
    pub since: Millis,
    pub requests: u64,
    /// For each of `context`, `output`, `failure` and `confidence`, the share of calls with each name.
    pub rates: BTreeMap<Name, BTreeMap<Name, f64>>,
}

#[derive(Serialize, Deserialize)]
pub struct SchedulerView {
    pub mode: Mode,
    pub actions: Vec<ActionView>,
    /// The outcomes and their mean reward, under each way of choosing.
    pub rewards: BTreeMap<Mode, (u64, f64)>,
    /// That the learner's mean differs from that of the statistics.
    pub p_value: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct ActionView {
    pub role: Name,
    pub action: Option<Name>,
    pub outcomes: u64,
    pub success: f64,
    pub millis: Option<f64>,
    pub confidence: Option<f64>,
    pub faults: Option<String>,
}

impl Orchestrator {
    /// Without the bus, what is known will do.
    pub(crate) async fn catch_up_on_lessons(&self) {
        let _ = tokio::time::timeout(Duration::from_secs(2), self.flush_lessons()).await;
    }

    fn records(&self) -> impl Iterator<Item = (Name, Arc<Record>)> {
        let all: Vec<_> = self
            .mesh()
            .roles
            .keys()
            .map(|role| (role.clone(), self.learning.record(role).unwrap_or_default()))
            .collect();
        all.into_iter()
    }

    pub(crate) fn drift(&self) -> Vec<DriftView> {
        let rates = |part: &Part| {
            part.counts.keys().filter_map(|name| Some((name.clone(), part.rate(name)?.value()))).collect()
        };
        let window = |(since, tally): &(Millis, Tally)| {
            let rates = Tally::PARTS.into_iter().map(Name::new_static).zip(tally.parts().map(rates)).collect();
            Window { since: *since, requests: tally.context.of, rates }
        };
        let view = |(role, record): (Name, Arc<Record>)| DriftView {
            role,
            alerts: record.drift.alerts(now(), self.mesh().drift).cloned().collect(),
            windows: record.drift.windows.iter().map(window).collect(),
            reliability: record.calibration.curve(),
            calibration_error: record.calibration.error(),
        };
        self.records().map(view).collect()
    }

    pub(crate) fn untold_alerts(&self) -> Vec<(Name, Alert)> {
        let of = |(role, record): (Name, Arc<Record>)| {
            record
                .drift
                .alerts(now(), self.mesh().drift)
                .filter(|it| !it.alerted)
                .map(|it| (role.clone(), it.clone()))
                .collect::<Vec<_>>()
        };
        self.records().flat_map(of).collect()
    }

    pub(crate) fn scheduler(&self) -> SchedulerView {
        let (mut actions, mut rewards, now) = (Vec::new(), BTreeMap::<Mode, Sample>::new(), now());
        for (role, record) in self.records() {
            record.rewards.iter().for_each(|(mode, sample)| rewards.entry(*mode).or_default().merge(sample));
            actions.extend(record.arms.iter().map(|(action, arm)| ActionView {
                role: role.clone(),
                action: Some(action.clone()).filter(|it| !it.is_empty()),
                outcomes: arm.trials,
                success: arm.success(now),
                millis: arm.millis,
                confidence: record.confidence_of_last_hour(now),
                faults: arm.recent_faults(now),
            }));
        }
        let p_value =
            rewards.get(&Mode::Learning).zip(rewards.get(&Mode::Statistics)).and_then(|(a, b)| a.p_value_against(b));
        let rewards =
            rewards.into_iter().filter_map(|(mode, it)| Some((mode, (it.count as u64, it.mean()?)))).collect();
        SchedulerView { mode: self.mesh().scheduler.mode, actions, rewards, p_value }
    }
}
