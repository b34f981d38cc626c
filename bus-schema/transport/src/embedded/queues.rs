//! The roles' queues. They live in memory: they end with the orchestrator, whose journal holds every open request.

use crate::{Delivery, Intake, IntakeControl, IntakeEvent, Lane, Receipt};
use agentmesh_messages::Name;
use async_trait::async_trait;
use bytes::Bytes;
use foldhash::quality::FixedState;
use parking_lot::Mutex;
use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;
use tokio::sync::mpsc;

#[derive(Default)]
pub(super) struct Queues(Mutex<foldhash::HashMap<Name, Arc<Mutex<Queue>>>>);

#[derive(Default)]
struct Queue {
    lanes: [VecDeque<Bytes>; 2],
    replicas: BTreeMap<u64, Replica>,
    /// Numbers both replicas and deliveries.
    counter: u64,
}

struct Replica {
    credit: u32,
    events: mpsc::UnboundedSender<IntakeEvent>,
    unacked: BTreeMap<u64, (Lane, Bytes)>,
}

impl Queues {
    fn queue(&self, role: &Name) -> Arc<Mutex<Queue>> {
        self.0.lock().entry(role.clone()).or_default().clone()
    }

    pub fn send(&self, role: &Name, lane: Lane, payload: Bytes) -> Receipt {
        if let Some(refusal) = Receipt::if_too_large(&payload) {
            return refusal;
        }
        let queue = self.queue(role);
        let mut queue = queue.lock();
        queue.lanes[lane as usize].push_back(payload);
        queue.deliver();
        Receipt::ready(Ok(0))
    }

    pub fn receive(&self, role: &Name) -> Intake {
        let (queue, (sender, events)) = (self.queue(role), mpsc::unbounded_channel());
        let _ = sender.send(IntakeEvent::Assigned);
        let id = {
            let queue = &mut *queue.lock();
            queue.counter += 1;
            queue.replicas.insert(queue.counter, Replica { credit: 0, events: sender, unacked: BTreeMap::new() });
            queue.counter
        };
        Intake { events, control: Arc::new(Membership { queue, id }) }
    }
}

impl Queue {
    /// The replica with the most free slots, or one time in eight any with a free slot. So a request that one replica
    /// passes on reaches another in the end.
    fn choose(replicas: &mut BTreeMap<u64, Replica>, delivery: u64) -> Option<&mut Replica> {
        let lot = |id: u64| FixedState::default().hash_one((delivery, id));
        let goes_anywhere = lot(0).is_multiple_of(8);
        let free = replicas.iter_mut().filter(|(_, it)| it.credit > 0);
        free.max_by_key(|(id, it)| (if goes_anywhere { 0 } else { it.credit }, lot(**id))).map(|(_, it)| it)
    }

    fn deliver(&mut self) {
        for lane in [Lane::Urgent, Lane::Normal] {
            while let Some(replica) = Self::choose(&mut self.replicas, self.counter)
                && let Some(payload) = self.lanes[lane as usize].pop_front()
            {
                self.counter += 1;
                replica.credit -= 1;
                replica.unacked.insert(self.counter, (lane, payload.clone()));
                let _ = replica.events.send(IntakeEvent::Delivery(Delivery { tag: self.counter, payload }));
            }
        }
    }
}

struct Membership {
    queue: Arc<Mutex<Queue>>,
    id: u64,
}

impl Membership {
    fn leave(&self) {
        let mut queue = self.queue.lock();
        let Some(replica) = queue.replicas.remove(&self.id) else { return };
        for (lane, payload) in replica.unacked.into_values().rev() {
            queue.lanes[lane as usize].push_front(payload);
        }
        for other in queue.replicas.values() {
            let _ = other.events.send(IntakeEvent::Assigned);
        }
        queue.deliver();
    }
}

#[async_trait]
impl IntakeControl for Membership {
    fn grant(&self, deliveries: u32) {
        let mut queue = self.queue.lock();
        if let Some(replica) = queue.replicas.get_mut(&self.id) {
            replica.credit = replica.credit.saturating_add(deliveries);
        }
        queue.deliver();
    }

    fn ack(&self, tag: u64) {
        if let Some(replica) = self.queue.lock().replicas.get_mut(&self.id) {
            replica.unacked.remove(&tag);
        }
    }

    async fn close(&self) {
        self.leave();
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.leave();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_with_fewer_free_slots_gets_some_requests() {
        let (queues, role) = (Queues::default(), Name::new_static("role"));
        let [small, large] = [100, 1000].map(|slots| {
            let intake = queues.receive(&role);
            intake.control.grant(slots);
            intake
        });
        (0..200).for_each(|_| drop(queues.send(&role, Lane::Normal, Bytes::new())));
        let [small, large] = [&small, &large].map(|it| it.events.len() - 1);
        assert!((4..30).contains(&small) && small + large == 200, "{small}");
    }
}
