//! Reviews the cases that are due, and sends what that claims.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use steadycat_core::{SendResult, UserId};
use steadycat_engine::{Dispatch, Result, Reviewed};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{PAUSE_AFTER_ERROR, POLL, REST_UNDER_LOAD};
use crate::app::{App, off_thread};

/// A review may add as many again.
const MAX_UNDER_WAY: usize = 32;
const RECORD_ATTEMPTS: u32 = 5;

/// On shutdown the sends under way are finished, since one that is cut short is lost as unknown.
pub(crate) async fn run(app: Arc<App>, stopping: CancellationToken) {
    let courier = Courier { app, under_way: TaskTracker::new(), being_read: Arc::default(), stopping };
    let mut throttle = courier.app.traffic.throttle();
    while !courier.stopping.is_cancelled() {
        let started = Instant::now();
        let rest =
            if courier.under_way.len() < MAX_UNDER_WAY { courier.round().await } else { Ok(Duration::from_millis(10)) };
        let rest = rest
            .inspect_err(|error| tracing::error!(%error, "cases cannot be reviewed for now"))
            .unwrap_or(PAUSE_AFTER_ERROR);
        courier.stopping.run_until_cancelled(tokio::time::sleep(rest.max(throttle.rest_after(started)))).await;
    }
    courier.under_way.close();
    courier.under_way.wait().await;
}

#[derive(Clone)]
struct Courier {
    app: Arc<App>,
    under_way: TaskTracker,
    /// A read can wait for the budget until after its customer is due again.
    being_read: Arc<Mutex<HashSet<UserId>>>,
    stopping: CancellationToken,
}

impl Courier {
    async fn round(&self) -> Result<Duration> {
        let app = self.app.clone();
        let Reviewed { customers, dispatches, to_read } =
            off_thread(move || app.engine.recovery().review_due(&*app.messenger)).await?;
        dispatches.into_iter().for_each(|dispatch| drop(self.under_way.spawn(self.clone().send(dispatch))));
        to_read
            .into_iter()
            .filter(|user| self.being_read.lock().insert(user.clone()))
            .for_each(|user| drop(self.under_way.spawn(self.clone().read_and_send(user))));
        let engine = self.app.engine.clone();
        Ok(match customers {
            0 => POLL,
            _ if off_thread(move || engine.is_flooded()).await? => REST_UNDER_LOAD,
            _ => Duration::ZERO,
        })
    }

    /// If the read fails, the message waits: its review has already set when to try again.
    async fn read_and_send(self, user: UserId) {
        let Some(read_back) = &self.app.read_back else { return };
        let read = self.stopping.run_until_cancelled(read_back.before_contact(user.clone())).await;
        self.being_read.lock().remove(&user);
        match read {
            Some(Ok(())) => {}
            Some(Err(error)) => {
                return tracing::warn!(%error, "a message waits, because its customer could not be read");
            }
            None => return,
        }
        let app = self.app.clone();
        match off_thread(move || app.engine.recovery().review_after_read(&user, &*app.messenger)).await {
            Ok(reviewed) => drop(
                futures_util::future::join_all(
                    reviewed.dispatches.into_iter().map(|dispatch| self.clone().send(dispatch)),
                )
                .await,
            ),
            Err(error) => tracing::error!(%error, "a case could not be reviewed"),
        }
    }

    async fn send(self, dispatch: Dispatch) {
        let sent = self.app.messenger.send(&dispatch, &self.app.unsubscribe_key, self.app.engine.now()).await;
        if sent != SendResult::Accepted {
            tracing::warn!(message_id = dispatch.id, outcome = ?sent, "a message was not accepted");
        }
        // If this is never recorded the message becomes unknown, and is not sent again.
        for _ in 0..RECORD_ATTEMPTS {
            let (engine, dispatch, sent) = (self.app.engine.clone(), dispatch.clone(), sent.clone());
            let Err(error) = off_thread(move || engine.recovery().record_sent(&dispatch, &sent)).await else { return };
            tracing::error!(%error, "the outcome of a message could not be recorded");
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
        }
    }
}
