//! Reviews the cases that are due, and sends what that claims.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use steadycat_core::{Channel, Environment, SendResult, Step, UserId};
use steadycat_engine::{Contact, Dispatch, Draft, Reach, Recipient, Result, Reviewed};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{PAUSE_AFTER_ERROR, POLL, REST_UNDER_LOAD};
use crate::app::{App, off_thread};

/// For each channel, and for reads. A review may add as many again.
const MAX_UNDER_WAY: usize = 32;
const RECORD_ATTEMPTS: u32 = 5;

/// On shutdown the sends under way are finished, since one that is cut short is lost as unknown.
pub(crate) async fn run(app: Arc<App>, stopping: CancellationToken) {
    let courier =
        Courier { app, under_way: TaskTracker::new(), sending: Arc::default(), being_read: Arc::default(), stopping };
    let mut throttle = courier.app.traffic.throttle();
    while !courier.stopping.is_cancelled() {
        let started = Instant::now();
        let has_room = courier.being_read.lock().len() < MAX_UNDER_WAY;
        let rest = if has_room { courier.round().await } else { Ok(Duration::from_millis(10)) };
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
    /// How many of those are sends, by channel. One that hangs then holds up no other.
    sending: Arc<Mutex<BTreeMap<Channel, usize>>>,
    /// A read can wait for the budget until after its customer is due again.
    being_read: Arc<Mutex<HashSet<UserId>>>,
    stopping: CancellationToken,
}

impl Reach for Courier {
    fn recipient(&self, channel: Channel, environment: Environment, to: &Contact) -> Result<Recipient, &'static str> {
        self.app.messenger.recipient(channel, environment, to)
    }

    fn subject(&self, draft: &Draft) -> Result<String, &'static str> {
        self.app.messenger.subject(draft)
    }

    fn is_set_up_for(&self, step: &Step) -> bool {
        self.app.messenger.is_set_up_for(step)
    }

    fn is_busy(&self, channel: Channel) -> bool {
        self.sending.lock().get(&channel).is_some_and(|&count| count >= MAX_UNDER_WAY)
    }
}

impl Courier {
    async fn round(&self) -> Result<Duration> {
        let this = self.clone();
        let Reviewed { customers, dispatches, to_read } =
            off_thread(move || this.app.engine.recovery().review_due(&this)).await?;
        dispatches.into_iter().for_each(|dispatch| self.start_sending(dispatch));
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
        let this = self.clone();
        match off_thread(move || this.app.engine.recovery().review_after_read(&user, &this)).await {
            Ok(reviewed) => reviewed.dispatches.into_iter().for_each(|dispatch| self.start_sending(dispatch)),
            Err(error) => tracing::error!(%error, "a case could not be reviewed"),
        }
    }

    fn start_sending(&self, dispatch: Dispatch) {
        let (this, channel) = (self.clone(), dispatch.channel());
        *self.sending.lock().entry(channel).or_default() += 1;
        self.under_way.spawn(async move {
            this.send(dispatch).await;
            *this.sending.lock().entry(channel).or_default() -= 1;
        });
    }

    async fn send(&self, dispatch: Dispatch) {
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
