//! The core's journal writer, joined to the bus: records out, receipts back, and then the messages that they release.

use super::publish;
use crate::{Orchestrator, spans};
use agentmesh_core::Jobs;
use agentmesh_core::journal::{Line, Released, Writer};
use agentmesh_messages::{Body, Control, Message, Partition, Withdrawal};
use agentmesh_transport::{Destination, Lane, Offset, Receipt, Topic, now, telemetry};
use anyhow::Result;
use bytes::Bytes;
use futures::FutureExt;
use std::collections::VecDeque;
use std::time::{Duration, Instant};
use tokio::task::JoinHandle;

/// Beyond this many unacknowledged records, input gathers into larger ones.
const PIPELINE: usize = 2;
const WITHDRAWALS_IN_A_RECORD: usize = 10_000;

pub(super) struct Outlet<'a> {
    pub writer: Writer,
    orchestrator: &'a Orchestrator,
    partition: Partition,
    appending: VecDeque<Receipt>,
    /// Each record with the number of sends that it holds.
    sending: VecDeque<(Instant, usize, Receipt)>,
    /// The spans of the batches below this offset are on their way out.
    exporting: Option<(Offset, JoinHandle<()>)>,
}

impl<'a> Outlet<'a> {
    pub fn new(orchestrator: &'a Orchestrator, partition: Partition, mut writer: Writer) -> Self {
        writer.traced_below = telemetry::is_exporting().then_some(writer.header().sent_below);
        Self { writer, orchestrator, partition, appending: VecDeque::new(), sending: VecDeque::new(), exporting: None }
    }

    pub fn has_room(&self) -> bool {
        self.appending.len() < PIPELINE
    }

    /// For how long the oldest open send has been waiting for the bus.
    pub fn send_delay(&self) -> Duration {
        self.sending.front().map_or(Duration::ZERO, |(since, ..)| since.elapsed())
    }

    /// Writes what has been added.
    pub fn write(&mut self) -> Result<()> {
        self.collect_sends()?;
        let records = self.writer.seal(now());
        self.append(records);
        Ok(())
    }

    pub fn append(&mut self, records: Vec<Bytes>) {
        let (bus, last) = (&self.orchestrator.connection.bus, records.len() - 1);
        for (index, record) in records.into_iter().enumerate() {
            // Part of a batch counts for nothing, so only the whole makes the inbox needless.
            let consumed = if index == last { self.writer.header().inbox } else { 0 };
            self.appending.push_back(bus.append_journal(self.partition, record.into(), consumed));
        }
    }

    /// Records that the last messages are out, which spares the next owner sending them again.
    pub fn write_mark(&mut self) -> Result<()> {
        if let Some((offset, _)) = self.exporting.take_if(|(_, export)| export.is_finished()) {
            self.writer.traced_below = Some(offset);
        }
        let end = self.writer.cursor().offset;
        if self.exporting.is_none() && self.writer.traced_below.is_some_and(|below| below < end) {
            self.exporting = Some((end, telemetry::export_now()));
        }
        self.collect_sends()?;
        if self.writer.has_new_mark() && self.appending.is_empty() { self.write() } else { Ok(()) }
    }

    fn collect_sends(&mut self) -> Result<()> {
        while let Some(result) =
            self.sending.front_mut().and_then(|(.., it)| tokio::task::unconstrained(it).now_or_never())
        {
            result?;
            self.sending.pop_front().into_iter().flat_map(|(_, sends, _)| 0..sends).for_each(|_| self.writer.sent());
        }
        Ok(())
    }

    /// Waits for the oldest record, and releases what it decided. It can be cancelled.
    pub async fn settle_next(&mut self, jobs: &mut Jobs) -> Result<()> {
        let Some(oldest) = self.appending.front_mut() else { return std::future::pending().await };
        let offset = oldest.await?;
        self.appending.pop_front();
        if let Some((batch, released)) = self.writer.acknowledged(offset)? {
            self.send(released);
            publish(self.orchestrator, self.partition, &batch, self.writer.cursor());
            jobs.settle(&batch);
            batch.lines.iter().filter(|_| !batch.header.checkpoint).for_each(log_outcome);
        }
        Ok(())
    }

    pub async fn settle_all(&mut self, jobs: &mut Jobs) -> Result<()> {
        while !self.appending.is_empty() {
            self.settle_next(jobs).await?;
        }
        Ok(())
    }

    pub fn send_again(&mut self, released: Released) {
        self.writer.resending(&released);
        self.send(released);
    }

    fn send(&mut self, Released { messages, withdrawals, observed }: Released) {
        let (connection, since) = (&self.orchestrator.connection, Instant::now());
        // Together, or a slot that one frees would go to the next.
        for requests in withdrawals.chunks(WITHDRAWALS_IN_A_RECORD) {
            let withdrawal = Control::Withdrawal(Withdrawal { requests: requests.to_vec() });
            let receipt = connection.post(Destination::Log(Topic::Withdrawals, 0), withdrawal);
            self.sending.push_back((since, requests.len(), receipt));
        }
        for (message, shard) in messages {
            self.sending.push_back((since, 1, connection.post(destination(&message, shard), message)));
        }
        self.orchestrator.learning.gather(&observed);
        let mesh = self.orchestrator.mesh();
        for observed in &observed {
            self.orchestrator.metrics.record(observed, &mesh);
            spans::record(observed);
        }
    }

    /// Finishes what is under way.
    pub async fn close(&mut self, jobs: &mut Jobs) -> Result<()> {
        for _ in 0..2 {
            self.settle_all(jobs).await?;
            while let Some((_, sends, receipt)) = self.sending.pop_front() {
                receipt.await?;
                (0..sends).for_each(|_| self.writer.sent());
            }
            if self.writer.traced_below.is_some() {
                telemetry::export_now().await?;
                self.writer.traced_below = Some(self.writer.cursor().offset);
                self.exporting = None;
            }
            self.write_mark()?;
        }
        Ok(())
    }
}

fn destination(message: &Message, shard: u16) -> Destination {
    let lane = match &message.body {
        Body::Escalation(_) => return Destination::Log(Topic::Escalations, 0),
        Body::Request(request)
            if !message.is_negotiation() && request.answer.is_none() && request.progress.is_none() =>
        {
            Lane::Normal
        }
        _ => Lane::Urgent,
    };
    Destination::Queue(message.to.clone(), lane, shard)
}

fn log_outcome(Line { job, status, .. }: &Line) {
    if let Some(status) = status.as_ref().filter(|it| it.idle && !it.reviews.iter().any(|review| review.notified)) {
        let cause = status.reviews.first().map(|review| review.cause.as_str());
        tracing::info!(%job, trace_id = %status.trace.trace_id_hex(), cause, "{}", status.state);
    }
}
