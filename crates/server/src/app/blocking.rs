//! Runs blocking work where it cannot stall the async threads.

use std::any::Any;
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::batcher::DATABASE_TIMEOUT;
use crate::problem::{Problem, ProblemKind};

/// Every caller's work has this one type, since each other type would add a copy of Tokio's task code to the binary.
type Work = Box<dyn FnOnce() -> Outcome + Send>;
type Outcome = Box<dyn Any + Send>;

pub(crate) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    unbox(run(Box::new(|| Box::new(work()))).await)
}

/// Waits for one of `turns` first. The work keeps its turn until it ends, even if its caller has given up.
pub(super) async fn in_turn<T: Send + 'static>(
    turns: &Arc<Semaphore>,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Problem> {
    run_in_turn(turns, Box::new(|| Box::new(work()))).await.map(unbox)
}

async fn run_in_turn(turns: &Arc<Semaphore>, work: Work) -> Result<Outcome, Problem> {
    let outcome = async {
        let turn = turns.clone().acquire_owned().await;
        run(Box::new(move || (work(), turn).0)).await
    };
    Ok(tokio::time::timeout(DATABASE_TIMEOUT, outcome).await.map_err(|_| ProblemKind::DatabaseUnavailable)?)
}

async fn run(work: Work) -> Outcome {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

fn unbox<T: 'static>(outcome: Outcome) -> T {
    *outcome.downcast().expect("the work returns this type")
}
