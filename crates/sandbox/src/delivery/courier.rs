//! The queue of deliveries, with RevenueCat's retries in sandbox time.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;

use futures_util::future::join;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;

use super::{Delivery, Manner, Outcome, Sender};
use crate::{Event, Interval};

pub const RETRY_DELAYS: [Interval; 5] =
    [Interval::seconds(150), Interval::minutes(5), Interval::minutes(10), Interval::minutes(20), Interval::minutes(40)];

pub struct Courier {
    sender: Sender,
    concurrency: NonZeroUsize,
    /// By due time, then in order of arrival.
    queue: BTreeMap<(Timestamp, u64), Pending>,
    arrivals: u64,
}

#[derive(Debug, Clone)]
pub struct Attempt {
    pub event: Event,
    /// From 1 to 6.
    pub number: usize,
    /// In sandbox time.
    pub at: Timestamp,
    pub outcome: Outcome,
    /// `None` after a success or the last attempt.
    pub retry_at: Option<Timestamp>,
}

struct Pending {
    event: Event,
    manner: Manner,
    failures: usize,
}

impl Courier {
    /// Makes one delivery at a time, so that the planned order is the order of arrival.
    pub fn new(sender: Sender) -> Self {
        Self { sender, concurrency: NonZeroUsize::MIN, queue: BTreeMap::new(), arrivals: 0 }
    }

    pub fn with_concurrency(self, concurrency: NonZeroUsize) -> Self {
        Self { concurrency, ..self }
    }

    /// Deliveries that are overdue at `now` are due at `now`, in the order given.
    pub fn enqueue(&mut self, deliveries: impl IntoIterator<Item = Delivery>, now: Timestamp) {
        for Delivery { event, not_before, manner } in deliveries {
            self.push(not_before.max(now), Pending { event, manner, failures: 0 });
        }
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.queue.first_key_value().map(|(&(due, _), _)| due)
    }

    /// Makes every attempt that is due by `now`, retries that fall due on the way included.
    pub async fn deliver_due(&mut self, now: Timestamp) -> Vec<Attempt> {
        let mut attempts = Vec::new();
        while let Some(due) = self.next_due().filter(|&due| due <= now) {
            let batch: Vec<_> = self.queue.extract_if(..=(due, u64::MAX), |_, _| true).collect();
            let round = stream::iter(batch).map(|(_, pending)| attempt(&self.sender, pending, due));
            let round: Vec<_> = round.buffered(self.concurrency.get()).collect().await;
            for attempt in &round {
                if let Some(retry_at) = attempt.retry_at {
                    let event = attempt.event.clone();
                    self.push(retry_at, Pending { event, manner: Manner::Plain, failures: attempt.number });
                }
            }
            attempts.extend(round);
        }
        attempts
    }

    /// Empties the queue without waiting for delays or retries to fall due.
    pub async fn deliver_all(&mut self) -> Vec<Attempt> {
        self.deliver_due(Timestamp::MAX).await
    }

    fn push(&mut self, due: Timestamp, pending: Pending) {
        self.arrivals += 1;
        self.queue.insert((due, self.arrivals), pending);
    }
}

async fn attempt(sender: &Sender, Pending { event, manner, failures }: Pending, at: Timestamp) -> Attempt {
    let outcome = match manner {
        Manner::Plain => sender.send(&event).await,
        Manner::Interrupted => sender.send_and_hang_up(&event).await,
        Manner::Overlapping => match join(sender.send(&event), sender.send(&event)).await {
            (first, second) if first.is_success() => second,
            (failure, _) => failure,
        },
    };
    let retry_at = RETRY_DELAYS.get(failures).filter(|_| !outcome.is_success()).map(|&delay| at + delay);
    Attempt { event, number: failures + 1, at, outcome, retry_at }
}

impl Attempt {
    pub fn gave_up(&self) -> bool {
        !self.outcome.is_success() && self.retry_at.is_none()
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for {}: {}", self.event.kind(), self.event.customer.current_id(), self.outcome)?;
        match self.retry_at {
            Some(retry_at) => write!(f, "; retry in {}", Interval::between(self.at, retry_at)),
            None if self.gave_up() => write!(f, "; gave up after {} attempts", self.number),
            None if self.number > 1 => write!(f, " at attempt {}", self.number),
            None => Ok(()),
        }
    }
}
