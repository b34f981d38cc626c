//! Telling people of reviews, flags and drift. Each is sent until the webhook has taken it, and that is then journalled.

use super::Flag;
use super::webhook::Webhook;
use crate::Orchestrator;
use agentmesh_core::Review;
use agentmesh_core::learning::{Alert, Lesson};
use agentmesh_messages::{Name, Partition, shorten};
use agentmesh_transport::MeshFolder;
use anyhow::Result;
use indexmap::IndexMap;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::time::{Duration, Instant};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// After a notice, further ones with the same agent and cause gather for this long.
const HOLD: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// How many reviews or flags a notice spells out.
const LISTED: usize = 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(crate) struct Notices {
    webhook: Option<Webhook>,
    /// Where people reach the console.
    pub url: String,
    /// The last notice about each agent and cause. It is held while notices are sent.
    sent_at: tokio::sync::Mutex<HashMap<(Name, Name), Instant>>,
    /// Taken by the webhook, and for their partitions' drivers to journal.
    delivered: Mutex<HashMap<Partition, Vec<Review>>>,
}

/// Slack takes these three for markup.
fn plain(text: &str) -> String {
    shorten(text, 500).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

impl Notices {
    pub fn new(folder: &MeshFolder, url: &str) -> Result<Self> {
        let url = url.trim_end_matches('/').to_owned();
        Ok(Self {
            webhook: Webhook::from_env(folder)?.filter(|_| folder.trial().is_none()),
            url,
            sent_at: Default::default(),
            delivered: Mutex::default(),
        })
    }

    pub fn take_delivered(&self, partition: Partition) -> Vec<Review> {
        self.delivered.lock().remove(&partition).unwrap_or_default()
    }

    fn about_reviews(&self, mesh: &str, reviews: &[&Review]) -> Value {
        let link = |it: &Review| format!("{}/#/reviews/{}", self.url, utf8_percent_encode(&it.review, ESCAPED));
        let Review { agent, cause, job, step, reason, .. } = reviews[0];
        let (news, url) = match reviews.len() {
            1 => (format!("job {job} waits for a person at step {step}, agent {agent}. {reason}"), link(reviews[0])),
            count => {
                let url = format!("{}/#/reviews?agent={agent}&cause={}", self.url, utf8_percent_encode(cause, ESCAPED));
                (format!("{count} reviews wait for a person at agent {agent}. The first: {reason}"), url)
            }
        };
        let listed = reviews.iter().take(LISTED).map(|it| {
            json!({
                "review": it.review, "job": it.job, "step": it.step, "reason": it.reason, "tried": it.tried,
                "advice": it.advice, "deadline": it.deadline, "url": link(it),
            })
        });
        json!({
            "text": format!("{mesh}: {}\n{url}", plain(&news)), "type": "reviews.opened", "mesh": mesh, "url": url,
            "agent": agent, "cause": cause, "count": reviews.len(), "reviews": listed.collect::<Vec<_>>(),
        })
    }

    fn about_drift(&self, mesh: &str, alerts: &[(Name, Alert)]) -> Value {
        let ((role, first), url) = (&alerts[0], format!("{}/#/drift", self.url));
        let more =
            if alerts.len() > 1 { format!(" There are {} more alerts.", alerts.len() - 1) } else { String::new() };
        let listed = alerts.iter().take(LISTED).map(|(role, it)| {
            json!({"role": role, "kind": it.kind, "part": it.part, "field": it.field, "message": it.message, "suggestion": it.suggestion})
        });
        json!({
            "text": format!("{mesh}: {role} drifts: {}.{more}\n{url}", plain(&format!("{}; {}", first.message, first.suggestion))),
            "type": "drift.alerted", "mesh": mesh, "url": url, "count": alerts.len(), "alerts": listed.collect::<Vec<_>>(),
        })
    }

    fn about_flags(&self, mesh: &str, flags: &[Flag]) -> Value {
        let (listed, url) = (&flags[..flags.len().min(LISTED)], format!("{}/#/reviews", self.url));
        let subjects = listed.iter().map(|flag| flag.subject.as_str()).collect::<Vec<_>>().join(", ");
        let more = if listed.len() < flags.len() {
            format!(" and {} more", flags.len() - listed.len())
        } else {
            String::new()
        };
        json!({
            "text": format!("{mesh}: flagged for attention after three escalations: {}{more}\n{url}", plain(&subjects)),
            "type": "subjects.flagged", "mesh": mesh, "url": url, "count": flags.len(),
            "flags": listed.iter().map(|it| json!({"subject": it.subject, "raised_at": it.raised_at})).collect::<Vec<_>>(),
        })
    }
}

impl Orchestrator {
    pub(crate) async fn keep_notifying(&self) -> Result<()> {
        let mut pause = LOOK_EVERY;
        loop {
            tokio::time::sleep(pause).await;
            pause = if self.notify(HOLD).await? { LOOK_EVERY } else { LONGEST_BACKOFF.min(pause * 2) };
        }
    }

    /// Sends what has not been, as a process should before it stops.
    pub async fn notify_now(&self) {
        let last_round = async {
            self.raise_flags().await?;
            if self.notices.webhook.is_some() {
                self.flush_lessons().await?;
            }
            self.notify(Duration::ZERO).await
        };
        let _ = tokio::time::timeout(Duration::from_secs(5), last_round).await;
    }

    /// False where the webhook has refused something.
    async fn notify(&self, hold: Duration) -> Result<bool> {
        let (notices, mut sent_at) = (&self.notices, self.notices.sent_at.lock().await);
        let own = self.own_partitions();
        let Some(webhook) = &notices.webhook else { return Ok(true) };
        let mut is_well = true;
        let mut has_taken = |posted: Result<()>| {
            if let Err(error) = &posted {
                self.metrics.webhook_failures.inc();
                tracing::warn!("the webhook has not taken a notice, which will be sent again: {error:#}");
                is_well = false;
            }
            posted.is_ok()
        };

        let flags: Vec<_> = self.flags.raised().into_iter().filter(|flag| !flag.alerted && own.contains(&0)).collect();
        if !flags.is_empty() && has_taken(webhook.post(&notices.about_flags(&self.mesh().name, &flags)).await) {
            self.flags.mark_alerted(&self.connection, &flags).await?;
        }

        let alerts = if own.contains(&0) { self.untold_alerts() } else { Vec::new() };
        if !alerts.is_empty() && has_taken(webhook.post(&notices.about_drift(&self.mesh().name, &alerts)).await) {
            self.teach(alerts.into_iter().map(|(role, it)| (role, vec![Lesson::Told(it.id)]))).await?;
        }

        let mut groups: IndexMap<(Name, Name), Vec<(Partition, Review)>> = IndexMap::new();
        let untold = self.projection.query(|store| store.untold_reviews()).await?;
        for (partition, review) in untold.into_iter().filter(|(partition, _)| own.contains(partition)) {
            groups.entry((review.agent.clone(), review.cause.clone())).or_default().push((partition, review));
        }
        sent_at.retain(|_, at| at.elapsed() < hold);
        for (key, group) in groups {
            let reviews: Vec<_> = group.iter().map(|(_, review)| review).collect();
            if !sent_at.contains_key(&key)
                && has_taken(webhook.post(&notices.about_reviews(&self.mesh().name, &reviews)).await)
            {
                sent_at.insert(key, Instant::now());
                self.journal_delivery(group).await;
            }
        }
        Ok(is_well)
    }

    /// Waits a while for the journal, so that the next round does not find them again.
    async fn journal_delivery(&self, group: Vec<(Partition, Review)>) {
        let lasts: HashMap<Partition, Review> = group.iter().cloned().collect();
        for (partition, review) in group {
            self.notices.delivered.lock().entry(partition).or_default().push(review);
        }
        let is_untold = |last: &Review| {
            self.projection.status(&last.job).ok().flatten().is_some_and(|it| it.reviews.contains(last))
        };
        let began = Instant::now();
        while began.elapsed() < LONGEST_BACKOFF && lasts.values().any(is_untold) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}
