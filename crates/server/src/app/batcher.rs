//! Lets many requests share one database round trip, or one commit.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use itertools::Itertools;
use steadycat_engine::{Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::problem::{Problem, ProblemKind};

/// How long a request may wait for the database. RevenueCat waits 60 seconds for us.
pub(super) const DATABASE_TIMEOUT: Duration = Duration::from_secs(10);
/// A batch is copied on its way to the database, so it is a small part of what may be queued.
const BATCHES_IN_QUEUE: usize = 8;

/// A thread that takes whatever has queued up while it was busy. It never waits for a batch to fill, so a lone request
/// is not delayed. The thread ends when the batcher is dropped.
pub(crate) struct Batcher<In, Out> {
    queue: mpsc::Sender<(In, Waiter<Out>)>,
    room: Arc<Semaphore>,
}

struct Waiter<Out> {
    reply: oneshot::Sender<Result<Out>>,
    room: OwnedSemaphorePermit,
}

impl<In: Send + 'static, Out: Send + 'static> Batcher<In, Out> {
    /// `work` answers each input in turn. `capacity` bounds the total weight that may be queued.
    pub fn spawn(
        name: &'static str,
        capacity: usize,
        work: impl Fn(&[In]) -> Result<Vec<Out>> + Send + 'static,
    ) -> Self {
        let (queue, jobs) = mpsc::channel::<(In, Waiter<Out>)>();
        let run = move || {
            while let Ok(first) = jobs.recv() {
                let mut weight = 0;
                let fits = |(_, waiter): &(In, Waiter<Out>)| {
                    weight += waiter.room.num_permits();
                    weight < capacity / BATCHES_IN_QUEUE
                };
                let (inputs, waiters): (Vec<_>, Vec<_>) =
                    std::iter::once(first).chain(jobs.try_iter()).take_while_inclusive(fits).unzip();
                let answers = match catch_unwind(AssertUnwindSafe(|| work(&inputs))).unwrap_or(Err(Error::Panicked)) {
                    Ok(outputs) => outputs.into_iter().map(Ok).collect::<Vec<_>>(),
                    Err(error) => waiters.iter().map(|_| Err(error.clone())).collect(),
                };
                for (waiter, answer) in waiters.into_iter().zip(answers) {
                    // The request may have timed out or hung up.
                    let _ = waiter.reply.send(answer);
                }
            }
        };
        std::thread::Builder::new().name(name.into()).spawn(run).expect("a thread can be started");
        Self { queue, room: Arc::new(Semaphore::new(capacity)) }
    }

    pub async fn submit(&self, input: In, weight: usize) -> Result<Out, Problem> {
        let weight = weight.try_into().unwrap_or(u32::MAX);
        let room = self.room.clone().try_acquire_many_owned(weight).map_err(|_| ProblemKind::QueueFull)?;
        let (reply, answer) = oneshot::channel();
        self.queue.send((input, Waiter { reply, room })).map_err(|_| ProblemKind::DatabaseUnavailable)?;
        match tokio::time::timeout(DATABASE_TIMEOUT, answer).await {
            Ok(Ok(answer)) => Ok(answer?),
            _ => Err(ProblemKind::DatabaseUnavailable.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_full_queue_refuses_at_once_and_recovers() {
        let (release, gate) = mpsc::channel();
        let batcher = Batcher::spawn("test", 10, move |inputs: &[u8]| {
            gate.recv().unwrap();
            Ok(inputs.to_vec())
        });
        let (first, ()) = tokio::join!(biased; batcher.submit(1, 8), async {
            assert_eq!(batcher.submit(2, 3).await.unwrap_err().cause, ProblemKind::QueueFull);
            release.send(()).unwrap();
        });
        assert_eq!(first.unwrap(), 1);
        release.send(()).unwrap();
        assert_eq!(batcher.submit(3, 2).await.unwrap(), 3);
    }
}
