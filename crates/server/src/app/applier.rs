//! The thread that turns stored events into state.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use steadycat_engine::{Engine, Result};

/// After a batch, the next facts gather for a while, because a larger batch writes fewer pages for each. The wait grows
/// with the size of the last batch, from nothing on an idle server.
const GATHER_FOR_EACH_FACT: Duration = Duration::from_micros(500);
const LONGEST_GATHERING: Duration = Duration::from_millis(120);
/// Once facts have waited this long, acknowledgements are held back a little, so that a check shows any within a second.
const TOLERATED_LAG: Duration = Duration::from_millis(450);
const LONGEST_BACKPRESSURE: Duration = Duration::from_millis(30);
/// How often to look for work that no wake-up announces: retries, and what other processes stored.
const POLL: Duration = Duration::from_millis(200);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);
const DRAIN_LIMIT: Duration = Duration::from_secs(5);

pub(crate) struct Applier {
    waker: Waker,
    stopping: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

#[derive(Clone)]
pub(crate) struct Waker(mpsc::SyncSender<()>);

impl Waker {
    pub fn wake(&self) {
        // A full channel means that a wake-up is already on its way.
        let _ = self.0.try_send(());
    }
}

impl Applier {
    pub fn spawn(engine: Arc<Engine>) -> Self {
        let (wake, woken) = mpsc::sync_channel(1);
        let stopping = Arc::new(AtomicBool::new(false));
        let stop = stopping.clone();
        let run = move || {
            loop {
                let (started, last_round) = (Instant::now(), stop.load(Ordering::Acquire));
                let pause = match catch_up(&engine, &stop) {
                    Ok(facts) => GATHER_FOR_EACH_FACT
                        .saturating_mul(facts)
                        .min(LONGEST_GATHERING)
                        .saturating_sub(started.elapsed()),
                    Err(error) => {
                        tracing::error!(%error, "events cannot be applied for now");
                        PAUSE_AFTER_ERROR
                    }
                };
                if last_round {
                    return;
                }
                std::thread::sleep(pause);
                if woken.recv_timeout(POLL) == Err(mpsc::RecvTimeoutError::Disconnected) {
                    return;
                }
            }
        };
        let thread = std::thread::Builder::new().name("applier".into()).spawn(run).expect("a thread can be started");
        Self { waker: Waker(wake), stopping, thread }
    }

    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Blocks until what is stored has been applied. A long backlog is left for the next start.
    pub fn stop(self) {
        self.stopping.store(true, Ordering::Release);
        self.waker.wake();
        if self.thread.join().is_err() {
            tracing::error!("the thread that applies events had panicked");
        }
    }
}

/// How long to hold back the acknowledgement of stored events, so that applying keeps up with a flood.
pub(super) fn backpressure(lag: Duration) -> Duration {
    (lag.saturating_sub(TOLERATED_LAG) / 10).min(LONGEST_BACKPRESSURE)
}

/// Returns how many facts were waiting.
fn catch_up(engine: &Engine, stopping: &AtomicBool) -> Result<u32> {
    let (started, waiting) = (Instant::now(), engine.count_unapplied()?);
    let must_stop = || stopping.load(Ordering::Acquire) && started.elapsed() > DRAIN_LIMIT;
    while waiting > 0 && engine.apply_batch()? && !must_stop() {}
    Ok(waiting.try_into().unwrap_or(u32::MAX))
}
