use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use itertools::Itertools;
use jiff::Timestamp;
use parking_lot::Mutex;
use steadycat_revenuecat::signature::{HEADER, SigningSecret};
use steadycat_sandbox::{
    Chance, Courier, DeliveryPlan, Endpoint, EndpointError, Event, Interval, Manner, Outcome, Sender, Server,
};
use tokio::io::AsyncReadExt;
use tokio::sync::Barrier;

use crate::lifecycles::populated;
use crate::support::{START, play, world};

type Received = Arc<Mutex<Vec<(HeaderMap, Bytes)>>>;

/// Answers with each of `statuses`, and then with the last for good.
async fn receiver(statuses: &'static [u16]) -> (Server, Received) {
    let received = Received::default();
    let log = received.clone();
    let handler = move |headers: HeaderMap, body: Bytes| async move {
        let mut log = log.lock();
        log.push((headers, body));
        StatusCode::from_u16(statuses[log.len().min(statuses.len()) - 1]).unwrap()
    };
    (Server::start(Router::new().route("/", post(handler)), 0).await.unwrap(), received)
}

fn sender(server: &Server) -> Sender {
    let (signing_secret, authorization) = (Some("secret".into()), Some("Bearer hook".into()));
    Sender::new(&Endpoint { signing_secret, authorization, ..Endpoint::new(server.url("/")) }).unwrap()
}

fn courier_with_one_event(sender: Sender, plan: &DeliveryPlan) -> Courier {
    let mut world = world();
    play(&mut world, "a", "purchase product=pro_monthly");
    let mut courier = Courier::new(sender);
    courier.enqueue(plan.schedule(world.events(), 1), START);
    courier
}

#[tokio::test]
async fn retries_on_schedule_with_the_same_body_and_a_fresh_signature() {
    let (server, received) = receiver(&[500, 204, 202, 401]).await;
    let seconds = AtomicI64::new(0);
    let clock = move || Timestamp::from_second(seconds.fetch_add(1000, Ordering::Relaxed)).unwrap();
    let mut courier = courier_with_one_event(sender(&server).with_signature_clock(clock), &DeliveryPlan::default());

    let mut attempts = courier.deliver_due(START + Interval::minutes(7)).await;
    assert_eq!((attempts.len(), courier.next_due()), (2, Some(START + Interval::seconds(450))));
    attempts.extend(courier.deliver_all().await);
    let times: Vec<_> = attempts.iter().map(|attempt| Interval::between(START, attempt.at)).collect();
    assert_eq!(times, [0, 150, 450, 1050, 2250, 4650].map(Interval::seconds));
    assert!(attempts[5].gave_up() && courier.next_due().is_none());

    for ((headers, body), signed_at) in received.lock().iter().zip_eq([0, 1000, 2000, 3000, 4000, 5000]) {
        assert_eq!(
            (&body[..], &headers["authorization"]),
            (&attempts[0].event.body()[..], &"Bearer hook".parse().unwrap())
        );
        assert_eq!(SigningSecret::new("secret").verify(headers[HEADER].to_str().unwrap(), body, signed_at), Ok(()));
    }
}

#[tokio::test]
async fn an_interrupted_delivery_is_retried_until_a_200() {
    let (server, _) = receiver(&[200]).await;
    let plan = DeliveryPlan { interrupt: Chance::ALWAYS, ..DeliveryPlan::default() };
    let attempts = courier_with_one_event(sender(&server), &plan).deliver_all().await;
    assert_eq!(attempts.iter().map(|attempt| attempt.outcome).collect_vec(), [Outcome::HungUp, Outcome::Answered(200)]);
}

#[tokio::test]
async fn a_hang_up_comes_only_after_the_whole_request() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}/", socket.local_addr().unwrap());
    let sender = Sender::new(&Endpoint::new(url.parse().unwrap())).unwrap();
    assert_eq!(sender.send_body_and_hang_up(b"{}".into()).await, Outcome::Unreachable);

    // Too large to be written within the wait.
    let (listener, size) = (socket.listen(1).unwrap(), 64 << 20);
    let receive = async {
        let mut request = Vec::new();
        listener.accept().await.unwrap().0.read_to_end(&mut request).await.unwrap();
        request
    };
    let (outcome, request) = tokio::join!(sender.send_body_and_hang_up(vec![0; size]), receive);
    let (head, body) = request.split_at(request.iter().position(|&byte| byte == 0).unwrap());
    assert_eq!((outcome, body.len()), (Outcome::HungUp, size));
    assert!(String::from_utf8_lossy(head).contains(&format!("content-length: {size}")));
}

#[tokio::test]
async fn overlapping_requests_are_in_flight_together() {
    let both = Arc::new(Barrier::new(2));
    let router = Router::new().route("/", post(move || async move { _ = both.wait().await }));
    let server = Server::start(router, 0).await.unwrap();
    let plan = DeliveryPlan { overlap: Chance::ALWAYS, ..DeliveryPlan::default() };
    let attempts = courier_with_one_event(sender(&server), &plan).deliver_all().await;
    assert_eq!(attempts.iter().map(|attempt| attempt.outcome).collect_vec(), [Outcome::Answered(200)]);
}

#[test]
fn plans_do_what_they_say_and_depend_only_on_the_seed() {
    let (world, _) = populated(1, 100);
    let (events, plain) = (world.events(), DeliveryPlan::default());
    let ids = |plan: &DeliveryPlan, seed| {
        plan.schedule(events, seed).iter().map(|delivery| delivery.event.id()).collect_vec()
    };
    let in_order = events.iter().map(Event::id).collect_vec();
    assert_eq!(ids(&plain, 1), in_order);

    let reorder = DeliveryPlan { reorder: true, ..plain.clone() };
    assert_eq!(ids(&reorder, 1), ids(&reorder, 1));
    assert_ne!(ids(&reorder, 1), ids(&reorder, 2));
    assert_eq!(ids(&reorder, 1).iter().counts(), in_order.iter().counts());

    let percent = |plan| ids(&plan, 1).len() * 100 / events.len();
    assert!((75..85).contains(&percent(DeliveryPlan { drop: Chance::percent(20), ..plain.clone() })));
    assert!((145..155).contains(&percent(DeliveryPlan { duplicate: Chance::percent(50), ..plain.clone() })));

    let delayed = DeliveryPlan { delay: Chance::ALWAYS, ..plain }.schedule(events, 1);
    let longest =
        delayed.iter().map(|delivery| Interval::between(delivery.event.timestamp(), delivery.not_before)).max();
    assert!(longest > Some(Interval::hours(1)) && longest <= Some(Interval::hours(2)));
    assert!(delayed.is_sorted_by_key(|delivery| delivery.not_before) && delayed[0].manner == Manner::Plain);
}

/// Building a sender connects to nothing.
#[test]
fn an_endpoint_off_loopback_needs_the_flag() {
    let build =
        |url: &str, allow_remote| Sender::new(&Endpoint { allow_remote, ..Endpoint::new(url.parse().unwrap()) }).err();
    assert!(matches!(build("https://app.example/hook", false), Some(EndpointError::NotLoopback(_))));
    assert!(matches!(build("localhost:3000/hook", true), Some(EndpointError::NotHttp(_))));
    for (url, allow_remote) in
        [("https://app.example/hook", true), ("http://localhost:1", false), ("http://[::1]:1", false)]
    {
        assert!(build(url, allow_remote).is_none(), "{url}");
    }
}
