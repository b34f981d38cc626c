use crate::MessageId;
use foldhash::fast::FixedState;
use std::collections::HashSet;
use std::hash::Hash;

/// The ids that were added last, in bounded memory.
pub struct RecentIds<Id = MessageId> {
    at_least: usize,
    /// The newer and the older half.
    halves: [HashSet<Id, FixedState>; 2],
}

impl<Id: Hash + Eq> RecentIds<Id> {
    pub fn new(at_least: usize) -> Self {
        Self { at_least, halves: Default::default() }
    }

    pub fn contains(&self, id: &Id) -> bool {
        self.halves.iter().any(|half| half.contains(id))
    }

    /// Whether the id is new.
    pub fn insert(&mut self, id: Id) -> bool {
        if self.halves[0].len() >= self.at_least {
            self.halves.swap(0, 1);
            self.halves[0].clear();
        }
        !self.halves[1].contains(&id) && self.halves[0].insert(id)
    }
}
