//! When a replica may call a model: within its share of the limits, and not while the model is down.
//!
//! Calls wait in line. After a failure nothing goes until a pause has passed, and then one call alone, as a probe.

use agentmesh_definition::Limits;
use agentmesh_sdk::Share;
use agentmesh_transport::{now, random};
use parking_lot::Mutex;
use std::time::Duration;
use tokio::sync::MutexGuard;
use tokio::time::{Instant, sleep};

/// A little under the limit, since requests do not arrive as evenly as they leave.
const MINUTE_MILLIS: f64 = 63_000.0;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_TOLD_PAUSE: Duration = Duration::from_secs(3600);
const RECHECK: Duration = Duration::from_millis(100);
/// The others learn within this time that a replica has become busy.
const NEWS_TAKES: Duration = Duration::from_secs(2);

pub(super) struct Throttle {
    limits: Limits,
    line: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

struct State {
    /// Failed probes, and the failure before them.
    failures: u32,
    successes: u64,
    held_until: Instant,
    /// Between two calls. It is learned from answers of 429, for a limit that nobody has stated.
    gap: Duration,
    last_call_at: Instant,
    busy_since: Instant,
    last_slot: u64,
    tokens_paid_at: Instant,
}

/// A probe holds up the line for as long as it is kept.
pub(super) struct Pass<'a> {
    probe: Option<MutexGuard<'a, ()>>,
    replicas: u32,
    reserved: u32,
}

impl Throttle {
    pub fn new(limits: Limits) -> Self {
        let now = Instant::now();
        let state = State {
            failures: 0,
            successes: 0,
            held_until: now,
            gap: Duration::ZERO,
            last_call_at: now,
            busy_since: now,
            last_slot: 0,
            tokens_paid_at: now,
        };
        Self { limits, line: Default::default(), state: Mutex::new(state) }
    }

    pub fn is_holding(&self) -> bool {
        self.state.lock().held_until > Instant::now()
    }

    pub fn successes(&self) -> u64 {
        self.state.lock().successes
    }

    /// `None` once the model is held at or after `gives_up_at`. `share` is told whether to count only busy replicas.
    pub async fn enter(&self, tokens: u32, gives_up_at: Instant, share: impl Fn(bool) -> Share) -> Option<Pass<'_>> {
        let line = match self.line.try_lock() {
            Ok(line) if self.state.lock().last_call_at.elapsed() > NEWS_TAKES => {
                self.state.lock().busy_since = Instant::now();
                line
            }
            Ok(line) => line,
            Err(_) => self.line.lock().await,
        };
        loop {
            let wait = {
                let (state, now) = (&mut *self.state.lock(), Instant::now());
                if state.held_until > now && now >= gives_up_at {
                    return None;
                }
                let share = share(state.busy_since.elapsed() > NEWS_TAKES);
                let ready_at = state.held_until.max(state.last_call_at + state.gap).max(state.tokens_paid_at);
                let wait = if ready_at > now { ready_at - now } else { self.take_slot(state, share) };
                if wait.is_zero() {
                    (state.last_call_at, state.tokens_paid_at) = (now, now + self.time_for(tokens, share.count));
                    return Some(Pass {
                        probe: (state.failures > 0).then_some(line),
                        replicas: share.count,
                        reserved: tokens,
                    });
                }
                wait
            };
            sleep(wait.min(RECHECK)).await;
        }
    }

    /// The clock is cut into slots of one request, which the replicas own in turn. Gives the time until the next own one.
    fn take_slot(&self, state: &mut State, Share { rank, count }: Share) -> Duration {
        let Some(requests) = self.limits.requests else { return Duration::ZERO };
        let (length, now) = (MINUTE_MILLIS / f64::from(requests), now() as f64);
        let current = (now / length) as u64;
        let mut slots = current + u64::from(state.last_slot == current)..;
        let own = slots.find(|slot| slot % u64::from(count) == u64::from(rank)).unwrap_or(current);
        if own == current {
            state.last_slot = own;
            return Duration::ZERO;
        }
        Duration::from_secs_f64((own as f64 * length - now).max(0.5) / 1000.0)
    }

    fn time_for(&self, tokens: u32, replicas: u32) -> Duration {
        let minutes =
            self.limits.tokens.map_or(0.0, |limit| f64::from(tokens) * f64::from(replicas) / f64::from(limit));
        Duration::from_secs_f64(minutes.min(60.0) * MINUTE_MILLIS / 1000.0)
    }

    /// A probe need not hold up the line for as long as the model writes.
    pub fn is_answering(&self, pass: &mut Pass<'_>) {
        if pass.probe.take().is_some() {
            self.state.lock().failures = 0;
        }
    }

    /// The model has answered, having counted these tokens.
    pub fn succeeded(&self, mut pass: Pass<'_>, tokens: u32) {
        self.is_answering(&mut pass);
        let state = &mut *self.state.lock();
        (state.successes, state.gap) = (state.successes + 1, state.gap.mul_f64(0.98));

        let paid_at = state.tokens_paid_at + self.time_for(tokens, pass.replicas);
        state.tokens_paid_at = paid_at.checked_sub(self.time_for(pass.reserved, pass.replicas)).unwrap_or(paid_at);
    }

    /// Whether this begins an outage. Calls that were under way together count as one failure.
    pub fn failed(&self, pass: Pass<'_>, is_too_many: bool, told: Option<Duration>) -> bool {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        let is_first = state.failures == 0;
        if is_first || pass.probe.is_some() {
            state.failures += 1;
            state.gap = if is_too_many { (2 * state.gap).clamp(RECHECK, LONGEST_PAUSE) } else { state.gap };
        }
        let longest = (FIRST_PAUSE * (1 << (state.failures - 1).min(8))).min(LONGEST_PAUSE);
        let pause =
            told.map_or(longest.mul_f64(0.5 + f64::from(random() as u8) / 512.0), |told| told.min(LONGEST_TOLD_PAUSE));
        state.held_until = state.held_until.max(now + pause);
        state.tokens_paid_at =
            state.tokens_paid_at.checked_sub(self.time_for(pass.reserved, pass.replicas)).unwrap_or(now);
        is_first
    }
}
