//! What one user's row should say.

use serde::Serialize;

use crate::{Access, Customer, Environment, Fact, FactKind, Holdings, Observed, Policy, Store, Time, UserId};

/// What a table is about.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct TableSubject {
    pub entitlement: String,
    pub currency: Option<String>,
    pub environment: Environment,
}

#[derive(Debug, Clone, PartialEq)]
pub struct RowState {
    pub access: Access,
    /// Without grace and leeway.
    pub period_end: Option<Time>,
    pub product: Option<String>,
    pub store: Option<Store>,
    pub will_renew: bool,
    pub balance: i64,
    pub buyer: Buyer,
    /// For a comparison: what says more than `no_purchase`, and is no reason that access can have.
    pub closer_reason: Option<&'static str>,
}

/// How far purchases can account for a user's access.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Buyer {
    /// Any access that the app gives them is the app's own doing, as for staff.
    Never,
    /// They pay for other entitlements. So would every payer seem to, if the table's were misspelt.
    OfOthers,
    Known,
}

impl RowState {
    /// Of someone of whom nothing is known.
    pub fn blank(subject: &TableSubject, policy: &Policy, balance: i64) -> Self {
        let access = policy.no_access(subject.environment);
        Self {
            access,
            period_end: None,
            product: None,
            store: None,
            will_renew: false,
            balance,
            buyer: Buyer::Never,
            closer_reason: None,
        }
    }

    /// `holdings` are by environment.
    pub fn of(
        subject: &TableSubject,
        customer: &Customer,
        holdings: &[Holdings; 2],
        policy: &Policy,
        balance: i64,
    ) -> Self {
        let held = &holdings[subject.environment as usize];
        let Some(decision) = held.entitlements.get(&subject.entitlement) else {
            let buyer = buyer_without_decision(subject, customer, holdings, policy);
            return Self { buyer, ..Self::blank(subject, policy, balance) }.explained(subject, customer, held);
        };
        let deciding = holdings.iter().flat_map(|it| &it.subscriptions).find(|it| it.key == decision.purchase);
        let standing = deciding.map(|subscription| &subscription.standing);
        Self {
            access: decision.access,
            period_end: standing.and_then(|standing| standing.terms.end),
            product: standing.and_then(|standing| standing.terms.product.clone()),
            store: Some(decision.purchase.store.clone()).filter(|store| !store.is_unknown()),
            will_renew: decision.access.active && standing.is_some_and(|standing| standing.will_renew()),
            balance,
            buyer: Buyer::Known,
            closer_reason: None,
        }
    }

    /// Of two customers who share a row, the greater decides it.
    pub fn strength(&self) -> impl Ord + use<> {
        (self.access.active, self.buyer, self.access.expires_at.unwrap_or(Time::MAX), self.balance)
    }

    /// Says why there is no access, where no purchase names the entitlement.
    fn explained(mut self, subject: &TableSubject, customer: &Customer, held: &Holdings) -> Self {
        // RevenueCat's API lists no entitlements for a subscription that has ended.
        let nameless =
            held.subscriptions.iter().rfind(|it| !it.access.active && it.standing.terms.entitlements.is_empty());
        if held.entitlements.values().any(|decision| decision.access.active) {
            self.closer_reason = Some("other_entitlement");
        } else if let Some(ended) = nameless {
            self.access.reason = ended.access.reason;
        } else if has_given_away(subject, customer) {
            self.closer_reason = Some("transferred");
        }
        self
    }
}

fn buyer_without_decision(
    subject: &TableSubject,
    customer: &Customer,
    holdings: &[Holdings; 2],
    policy: &Policy,
) -> Buyer {
    let held = &holdings[subject.environment as usize].subscriptions;
    let has_had_any = customer.stores.iter().any(|used| used.environment == subject.environment);
    let has_past =
        !held.is_empty() || has_given_away(subject, customer) || has_had_any || customer.temporary.was_announced();
    if !policy.environments.contains(&subject.environment) {
        Buyer::Never
    } else if held.iter().any(|subscription| subscription.access.active) {
        Buyer::OfOthers
    } else if has_past || was_admitted(subject, customer, &holdings[Environment::Sandbox as usize], policy) {
        Buyer::Known
    } else {
        Buyer::Never
    }
}

fn has_given_away(subject: &TableSubject, customer: &Customer) -> bool {
    customer.outgoing_since(Time::EPOCH).any(|transfer| transfer.environment == Some(subject.environment))
}

/// Whether a purchase in the sandbox has given them the entitlement in production.
fn was_admitted(subject: &TableSubject, customer: &Customer, in_sandbox: &Holdings, policy: &Policy) -> bool {
    let Some(decision) = in_sandbox.entitlements.get(&subject.entitlement) else { return false };
    let was_reviewed = policy.review.is_some_and(|window| {
        let was_running = window.opened_at < decision.access.expires_at.unwrap_or(Time::MAX);
        was_running && in_sandbox.subscriptions.iter().any(|it| it.standing.terms.start < window.closes_at)
    });
    was_reviewed || !policy.sandbox_testers.is_disjoint(customer.identity.aliases())
}

/// A UUID in the other case. Swift writes them in capitals and databases do not, and RevenueCat tells the two apart.
pub fn other_spelling(user: &UserId) -> Option<UserId> {
    let id = user.is_uuid().then(|| user.as_str())?;
    [id.to_ascii_uppercase(), id.to_ascii_lowercase()].into_iter().find(|other| other != id).and_then(UserId::new)
}

impl Fact {
    /// The latest payment that it tells of for the table's entitlement: when its period began, and its price.
    pub fn payment_for(&self, subject: &TableSubject) -> Option<(Time, i64)> {
        let grants = |entitlements: &[String]| entitlements.contains(&subject.entitlement);
        let payment = match &self.kind {
            FactKind::Purchase(event) if event.key.environment == subject.environment => {
                let is_payment = event.change.opens_period() && grants(&event.terms.entitlements);
                is_payment.then_some((event.terms.start, event.price_usd_micros?))
            }
            FactKind::Read(reading) => {
                // What has ended lists no entitlements.
                let counts = |it: &Observed| grants(&it.terms.entitlements) || (!it.one_time && it.ending.is_some());
                let counted = reading.observed.iter().filter(|it| it.environment == subject.environment && counts(it));
                counted.filter_map(|observed| Some((observed.terms.start, observed.mean_price()?))).max()
            }
            _ => None,
        };
        payment.filter(|&(_, usd_micros)| usd_micros > 0)
    }
}

impl Observed {
    /// The API gives only the revenue of all periods together.
    fn mean_price(&self) -> Option<i64> {
        let earlier = self.terms.start.since(self.first_start);
        let length = self.terms.end.map(|end| end.since(self.terms.start)).filter(|length| !length.is_zero());
        let periods = 1 + length.map_or(0, |length| earlier.div_duration_f64(length).round() as i64);
        Some(self.revenue_usd_micros? / periods)
    }
}

#[cfg(test)]
#[test]
fn an_ended_subscription_that_names_no_entitlement_gives_its_reason() {
    use crate::{Ending, EventId, PeriodKind, PurchaseKey, Reason, Renewal, Standing, Subscription, Terms};

    let (environment, end) = (Environment::Production, Time::from_millis(1000));
    let terms = Terms {
        start: Time::EPOCH,
        end: Some(end),
        grace_end: None,
        product: None,
        next_product: None,
        entitlements: Vec::new(),
        transaction: None,
        kind: PeriodKind::Normal,
        family_shared: false,
    };
    let (ended, decided_by) = (Some((Ending::Expired, end)), EventId::default());
    let standing = Standing { terms, renewal: Renewal::Off, billing_issue: false, ended, decided_by };
    let key = PurchaseKey { environment, store: Store::new("app_store"), original_transaction: "1".into() };
    let subscription = Subscription { key, access: standing.access(end, std::time::Duration::ZERO), standing };
    let holdings = [Holdings { subscriptions: vec![subscription], ..Holdings::default() }, Holdings::default()];

    let subject = TableSubject { entitlement: "pro".into(), currency: None, environment };
    let row = RowState::of(&subject, &Customer::default(), &holdings, &Policy::default(), 0);
    assert_eq!(row.access, Access { active: false, expires_at: None, reason: Reason::Expired });
    assert_eq!((row.buyer, row.closer_reason), (Buyer::Known, None));
}
