//! The events and checks that the benchmarks share.

use std::sync::Arc;

use rand::prelude::*;
use steadycat_sandbox::{ApiConfig, RateLimits, Sandbox, World};
use steadycat_testkit::{API_KEY, DAY_MS, Webhook, now_ms};

use crate::{http, revenuecat_settings};

pub const CHECKS: usize = 100_000;
pub const PRODUCT: &str = "com.example.app.pro.monthly";

/// For the sandbox's own products.
pub const SANDBOX_WALLETS: &str =
    "[currencies.credits]\nproducts = { coins_100 = 100, pro_monthly = { amount = 50, expires = true } }\n";

pub struct Workload {
    pub bodies: Vec<String>,
    pub checks: Arc<Vec<String>>,
}

impl Workload {
    /// Each customer buys, renews, cancels, changes their mind and renews again, and so has access now.
    pub fn new(customers: usize) -> Self {
        let mut random = StdRng::seed_from_u64(1);
        let start = now_ms() - 70 * DAY_MS;
        let (mut bodies, mut users) = (Vec::new(), Vec::new());
        for _ in 0..customers {
            let (user, anonymous) = (uuid(&mut random), format!("$RCAnonymousID:{:032x}", random.random::<u128>()));
            let original = random.random_range(10_u64.pow(14)..10_u64.pow(15));
            let story = [
                ("INITIAL_PURCHASE", 0, 0),
                ("RENEWAL", 30, 30),
                ("CANCELLATION", 30, 40),
                ("UNCANCELLATION", 30, 45),
                ("RENEWAL", 60, 60),
            ];
            for (event_type, period_day, day) in story {
                let event = Webhook::new(event_type, &uuid(&mut random), &user, start + period_day * DAY_MS)
                    .with("event_timestamp_ms", start + day * DAY_MS)
                    .with("original_app_user_id", &*anonymous)
                    .with("aliases", vec![&*anonymous, &user])
                    .with("original_transaction_id", original.to_string())
                    .with("transaction_id", (original + period_day as u64).to_string())
                    .with("product_id", PRODUCT);
                bodies.push(
                    if event_type == "CANCELLATION" { event.with("cancel_reason", "UNSUBSCRIBE") } else { event }
                        .body(),
                );
            }
            users.extend([user, anonymous.replace('$', "%24").replace(':', "%3A")]);
        }
        bodies.shuffle(&mut random);
        let check =
            |_| http::get(&format!("/v1/customers/{}/entitlements/pro", users.choose(&mut random).unwrap()), API_KEY);
        Self { bodies, checks: Arc::new((0..CHECKS).map(check).collect()) }
    }
}

pub fn wallet_settings() -> String {
    format!("[currencies.credits]\nproducts = {{ '{PRODUCT}' = {{ amount = 50, expires = true }} }}\n")
}

pub fn endpoint_settings(url: &str) -> String {
    format!("[feed.endpoints.app]\nurl = '{url}'\nsecret = 'whsec_{}'\n", "A".repeat(32))
}

/// Wallets, a feed endpoint, a campaign and read-back.
pub fn all_on(wallets: &str, sink: &str, revenuecat: &str) -> String {
    let campaign = "[campaigns.cancelled]\nsteps = [{ after = '1h', channel = 'in_app' }]\n";
    format!("{wallets}{}{campaign}{}", endpoint_settings(sink), revenuecat_settings(revenuecat))
}

pub fn uuid(random: &mut StdRng) -> String {
    let hex = format!("{:032X}", random.random::<u128>());
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// With its rate limits raised, so that a run is short.
pub fn unlimited(world: World) -> Sandbox {
    let limits = RateLimits { customer_information: 1_000_000, virtual_currencies: 1_000_000, ..RateLimits::default() };
    Sandbox::new(world, ApiConfig { rate_limits: Some(limits), ..ApiConfig::default() })
}
