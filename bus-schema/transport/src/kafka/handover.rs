//! Passing a role's partitions from one replica to the next without running a request twice.
//!
//! The consumer group cannot do that alone. Around a broker's failure it refuses the last commit, and gives a partition
//! away while its owner still works on it. So each replica also writes notes to the presence topic: which partitions it
//! holds, how far it has got in each, and which requests it has seen to. The order of that log decides.

use super::producer::Producer;
use crate::{BusError, Reader, now};
use agentmesh_messages::{Millis, Name, RecentIds, ReplicaId};
use futures::TryStreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;

/// A quarter of that while requests come in.
const BETWEEN_NOTES: Duration = Duration::from_millis(800);
/// A replica takes requests for this long after writing a note that it has read back.
const OWN_LEASE: Millis = 4000;
/// Another's partitions are free after this much silence, not counting time in which we heard nothing either.
const SILENCE: Millis = 9000;
const CLOCKS_AGREE_WITHIN: Millis = 5000;
/// How many unacked records of one partition a note lists.
const MOST_OPEN: usize = 200;
/// How much work one note lists, which keeps it within a record.
const MOST_WORK: usize = 20_000;
const WORK_REMEMBERED: usize = 200_000;
const FORGET_AFTER: Millis = 600_000;
/// How many records a starting replica looks back.
pub(super) const BACKLOG: i64 = 3000;

/// A lane and a partition of it.
pub(super) type Place = (usize, i32);

#[derive(Serialize, Deserialize)]
struct Note {
    /// First, so that other roles' notes need no parsing.
    role: Name,
    replica: ReplicaId,
    at: Millis,
    /// Rises with each assignment.
    term: u64,
    holds: BTreeSet<Place>,
    done: Vec<(Place, Done)>,
    /// Since the last note.
    work: Vec<u64>,
}

/// All below an offset, but for some.
#[derive(Default, Serialize, Deserialize)]
struct Done(i64, Vec<i64>);

/// What this replica has taken, and what it knows of the others.
pub(super) struct Ledger {
    role: Name,
    replica: ReplicaId,
    /// Absent between assignments.
    assigned: Option<BTreeSet<Place>>,
    term: u64,
    partitions: BTreeMap<Place, Progress>,
    /// What is unacked now will never be started.
    has_left: bool,
    /// The time and term of the last own note that was read back.
    echo: Option<(Millis, u64)>,
    hearing_since: Millis,
    /// When each of the others was last heard, and what it held.
    others: HashMap<ReplicaId, (Millis, BTreeSet<Place>)>,
    pub work_to_share: Vec<u64>,
    pub work_of_others: RecentIds<u64>,
}

#[derive(PartialEq)]
pub(super) struct Gate {
    term: u64,
    /// The assigned partitions that another replica still holds.
    pub closed: Vec<Place>,
}

#[derive(Default)]
struct Progress {
    unacked: BTreeSet<i64>,
    next: i64,
    /// By the replica that has got furthest, and when it said so.
    done_elsewhere: (Done, Millis),
}

impl Ledger {
    pub fn new(role: &Name, replica: ReplicaId) -> Self {
        Self {
            role: role.clone(),
            replica,
            assigned: None,
            term: 0,
            partitions: BTreeMap::new(),
            has_left: false,
            echo: None,
            hearing_since: 0,
            others: HashMap::new(),
            work_to_share: Vec::new(),
            work_of_others: RecentIds::new(WORK_REMEMBERED),
        }
    }

    pub fn assign(&mut self, places: BTreeSet<Place>) {
        (self.assigned, self.term) = (Some(places), self.term + 1);
    }

    pub fn revoke(&mut self) {
        self.assigned = None;
    }

    pub fn leave(&mut self) {
        self.has_left = true;
    }

    /// Present while requests may be taken: the others can know of the assignment, and we know of theirs.
    pub fn gate(&self, now: Millis) -> Option<Gate> {
        self.assigned.as_ref().filter(|_| !self.has_left)?;
        self.echo.filter(|(at, term)| *term == self.term && now - at < OWN_LEASE)?;
        let living = self.others.values().filter(|(heard_at, _)| now - self.hearing_since.max(*heard_at) < SILENCE);
        let closed = living.flat_map(|(_, holds)| holds).copied().filter(|place| self.is_assigned(place));
        Some(Gate { term: self.term, closed: closed.collect() })
    }

    fn is_assigned(&self, place: &Place) -> bool {
        self.assigned.as_ref().is_some_and(|assigned| assigned.contains(place))
    }

    /// Whether the record is still to be done.
    pub fn take(&mut self, place: Place, offset: i64, written_at: Millis) -> bool {
        let Progress { unacked, next, done_elsewhere: (Done(below, open), at) } =
            self.partitions.entry(place).or_default();
        // A record that is younger than the note is from a topic that has been made anew.
        let is_done =
            offset < *next || (offset < *below && !open.contains(&offset) && written_at <= *at + CLOCKS_AGREE_WITHIN);
        *next = (*next).max(offset + 1);
        !is_done && unacked.insert(offset)
    }

    /// Whether that frees a partition for its next owner.
    pub fn ack(&mut self, place: Place, offset: i64) -> bool {
        let Some(Progress { unacked, .. }) = self.partitions.get_mut(&place) else { return false };
        unacked.remove(&offset) && unacked.is_empty() && !self.is_assigned(&place)
    }

    pub fn done_below(&self) -> impl Iterator<Item = (Place, i64)> {
        self.partitions
            .iter()
            .filter(|(_, it)| it.next > 0)
            .map(|(place, it)| (*place, it.unacked.first().copied().unwrap_or(it.next)))
    }

    fn note(&mut self, at: Millis) -> Note {
        let work = self.work_to_share.drain(..self.work_to_share.len().min(MOST_WORK)).collect();
        let open = self.partitions.iter().filter(|(_, it)| !it.unacked.is_empty()).map(|(place, _)| place);
        let done = |(place, Progress { unacked, next, .. }): (&Place, &Progress)| {
            let below = *unacked.iter().nth(MOST_OPEN).unwrap_or(next);
            (*place, Done(below, unacked.range(..below).copied().collect()))
        };
        Note {
            role: self.role.clone(),
            replica: self.replica.clone(),
            at,
            term: self.term,
            holds: self.assigned.iter().flatten().chain(open).copied().filter(|_| !self.has_left).collect(),
            done: self.partitions.iter().filter(|(_, it)| it.next > 0).map(done).collect(),
            work,
        }
    }

    fn hear(&mut self, note: Note, now: Millis) {
        if note.replica == self.replica {
            if self.echo.is_some_and(|(at, _)| now - at >= OWN_LEASE) {
                self.hearing_since = now;
            }
            self.echo = Some((note.at, note.term));
            return self.others.retain(|_, (heard_at, _)| now - *heard_at < FORGET_AFTER);
        }
        note.work.into_iter().for_each(|work| _ = self.work_of_others.insert(work));
        for (place, done) in note.done {
            let known = &mut self.partitions.entry(place).or_default().done_elsewhere;
            if done.0 >= known.0.0 {
                *known = (done, note.at);
            }
        }
        // A seat's earlier lives are over.
        self.others.retain(|other, _| other.seat() != note.replica.seat());
        let heard_at = if self.echo.is_some() { now } else { note.at.min(now) };
        let is_gone = note.replica.seat() == self.replica.seat();
        self.others.extend((!is_gone).then_some((note.replica, (heard_at, note.holds))));
    }
}

/// The ledger, joined to the presence topic.
pub(super) struct Handover {
    pub ledger: Mutex<Ledger>,
    /// Asks for a note at once.
    pub changed: Notify,
    pub producer: Arc<Producer>,
    pub topic: String,
}

impl Handover {
    pub async fn write_note(&self) -> Result<(), BusError> {
        let note = serde_json::to_vec(&self.ledger.lock().note(now())).expect("a note is JSON");
        self.producer.send(&self.topic, 0, &note.into()).await.map(drop)
    }

    /// Calls `on_news` after each batch with a note of the role.
    pub async fn exchange(&self, mut presence: Reader, on_news: impl Fn()) -> Result<(), BusError> {
        let opening = format!(r#"{{"role":"{}","#, self.ledger.lock().role);
        let listen = async {
            while let Some(batch) = presence.try_next().await? {
                let ours = batch.iter().filter(|record| record.payload.starts_with(opening.as_bytes()));
                let notes = ours.filter_map(|record| serde_json::from_slice(&record.payload).ok());
                if notes.map(|note| self.ledger.lock().hear(note, now())).count() > 0 {
                    on_news();
                }
            }
            Ok(())
        };
        let speak = async {
            let mut last_below: i64 = 0;
            loop {
                self.write_note().await?;
                let (now_below, is_open) = {
                    let ledger = self.ledger.lock();
                    (
                        ledger.done_below().map(|(_, offset)| offset).sum(),
                        ledger.partitions.values().any(|it| !it.unacked.is_empty()),
                    )
                };
                let is_busy = std::mem::replace(&mut last_below, now_below) != now_below || is_open;
                let pause = if is_busy { BETWEEN_NOTES / 4 } else { BETWEEN_NOTES };
                let _ = tokio::time::timeout(pause, self.changed.notified()).await;
            }
        };
        tokio::select! {
            ended = listen => ended,
            ended = speak => ended,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLACE: Place = (1, 0);

    fn owner(seat: &str) -> Ledger {
        let mut ledger = Ledger::new(&"role".into(), ReplicaId::new(seat, 1));
        ledger.assign([PLACE].into());
        ledger
    }

    /// The first writes a note, which both read.
    fn tell(writer: &mut Ledger, reader: &mut Ledger, now: Millis) {
        reader.hear(writer.note(now), now);
        echo(writer, now);
    }

    fn echo(ledger: &mut Ledger, now: Millis) {
        let note = ledger.note(now);
        ledger.hear(note, now);
    }

    fn may_take(ledger: &Ledger, now: Millis) -> bool {
        ledger.gate(now).is_some_and(|gate| gate.closed.is_empty())
    }

    #[test]
    fn the_next_owner_waits_for_open_requests_and_skips_them() {
        let (mut old, mut new) = (owner("old"), owner("new"));
        assert!(old.take(PLACE, 7, 0));
        old.revoke();
        for now in (0..60_000).step_by(500) {
            tell(&mut old, &mut new, now);
            tell(&mut new, &mut old, now);
            assert!(!may_take(&new, now));
        }
        assert!(old.ack(PLACE, 7));
        tell(&mut old, &mut new, 60_000);
        assert!(may_take(&new, 60_000) && !new.take(PLACE, 7, 0) && new.take(PLACE, 8, 0));
    }

    #[test]
    fn only_the_open_requests_of_a_replica_that_died_are_taken_again() {
        let (mut old, mut new) = (owner("old"), owner("new"));
        assert!((0..3).all(|offset| old.take(PLACE, offset, 0)));
        [0, 2].into_iter().for_each(|offset| _ = old.ack(PLACE, offset));
        tell(&mut old, &mut new, 0);
        assert_eq!([0, 1, 2, 3].map(|offset| new.take(PLACE, offset, 0)), [false, true, false, true]);
    }

    #[test]
    fn silence_frees_a_partition_only_after_its_owner_has_stopped_and_an_outage_is_no_silence() {
        for (heard_from, free_at) in [(0, SILENCE), (60_000, 60_000 + SILENCE)] {
            let (mut old, mut new) = (owner("old"), owner("new"));
            tell(&mut old, &mut new, 0);
            assert!(may_take(&old, 0) && !may_take(&old, OWN_LEASE));
            echo(&mut new, 0);
            for now in (heard_from..=free_at).step_by(500) {
                echo(&mut new, now);
                assert_eq!(may_take(&new, now), now == free_at);
            }
        }
    }
}
