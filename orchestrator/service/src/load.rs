//! The whole mesh's open jobs and backlog. Each partition's owner counts its own, and tells the others.

use crate::Orchestrator;
use agentmesh_core::{Backlog, Census};
use agentmesh_messages::Name;
use indexmap::IndexMap;
use serde::Serialize;

#[derive(Serialize)]
pub struct LoadView {
    pub jobs: IndexMap<&'static str, u64>,
    pub roles: IndexMap<Name, RoleLoad>,
}

#[derive(Default, Serialize)]
pub struct RoleLoad {
    #[serde(flatten)]
    pub backlog: Backlog,
    pub replicas: u32,
    pub slots: u64,
}

impl Orchestrator {
    pub(crate) fn load(&self) -> LoadView {
        let Census { pending, running, needs_review, roles: backlogs } = self.roster.census();
        let mut roles: IndexMap<Name, RoleLoad> =
            self.mesh().roles.keys().map(|role| (role.clone(), RoleLoad::default())).collect();
        backlogs.into_iter().for_each(|(role, backlog)| roles.entry(role).or_default().backlog = backlog);
        for replica in self.roster.live().into_iter().filter(|replica| replica.ready) {
            if let Some(role) = roles.get_mut(&replica.role) {
                (role.replicas, role.slots) = (role.replicas + 1, role.slots + u64::from(replica.slots));
            }
        }
        LoadView { jobs: [("pending", pending), ("running", running), ("needs_review", needs_review)].into(), roles }
    }
}
