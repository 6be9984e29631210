//! Follows each billing period's signs in event time, then checks what is still open against the resolved state.

use std::collections::BTreeSet;
use std::time::Duration;

use super::evidence::{Evidence, Period, Sign, Signal};
use super::{Case, CaseKind, Move, Stage, Transition};
use crate::{Environment, Heard, Holdings, Payment, PurchaseKey, Reason, Report, Standing, Subscription, Time, UserId};

/// `history` is every fact that names the customer, whose ids are `own`. A case is lost once it has been lapsed for
/// `lost_after`. The oldest comes first.
pub fn cases(
    history: &[Heard<'_>],
    own: &BTreeSet<UserId>,
    holdings: &Holdings,
    environment: Environment,
    lost_after: Duration,
    now: Time,
) -> Vec<Case> {
    let mut reports = Vec::new();
    history.iter().flat_map(Report::all_in).for_each(|report| _ = report.add_to(&mut reports));
    let evidence = Evidence::gather(history, &reports, holdings, own, environment);
    let mut cases = Vec::new();
    for (&(key, _), period) in &evidence.periods {
        if period.signals.iter().any(|signal| matches!(signal.sign, Sign::Trouble(_) | Sign::Aftermath(_))) {
            let held = holdings
                .subscriptions
                .iter()
                .find(|held| held.key == *key && held.access.reason != Reason::NotAtRevenuecat);
            let story = Story {
                evidence: &evidence,
                key,
                period,
                standing: period.standing(),
                held,
                holdings,
                lost_after,
                now,
            };
            cases.extend(story.tell());
        }
    }
    cases.sort_by_cached_key(|case| (case.opened_at(), case.key()));
    count_each_payment_once(&mut cases, &evidence);
    cases
}

/// A payment recovers one case: that of its own purchase, or else the latest. To the others it is other access.
fn count_each_payment_once(cases: &mut [Case], evidence: &Evidence<'_>) {
    for payment in &evidence.payments {
        let is_closed_by_it = |case: &&mut Case| {
            let last = case.last_transition();
            last.reason == Move::Paid && last.event.as_ref() == Some(&payment.proof.source)
        };
        let mut paid: Vec<_> = cases.iter_mut().filter(is_closed_by_it).collect();
        // One read can tell of several payments.
        let told_together = evidence.payments.iter().filter(|it| it.proof.source == payment.proof.source).count();
        paid.sort_by_key(|case| payment.is_of(&case.purchase));
        for case in paid.into_iter().rev().skip(told_together) {
            case.recovered_usd_micros = 0;
            case.transitions.last_mut().expect("a case starts with its opening").reason = Move::OtherAccess;
        }
    }
}

/// One billing period that had trouble.
struct Story<'a> {
    evidence: &'a Evidence<'a>,
    key: &'a PurchaseKey,
    period: &'a Period<'a>,
    standing: Standing,
    /// The purchase as it stands now, if the customer still has it.
    held: Option<&'a Subscription>,
    holdings: &'a Holdings,
    lost_after: Duration,
    now: Time,
}

/// Something outside the period that ends its story, with the revenue that it brought.
type Conclusion = (Transition, i64);

impl Story<'_> {
    fn tell(&self) -> Vec<Case> {
        let mut cases: Vec<Case> = Vec::new();
        // After a product change or a pause, an expiration is to be expected.
        let mut excused = false;
        for signal in &self.period.signals {
            let open = cases.iter_mut().find(|case| case.is_open());
            if open.as_ref().is_some_and(|case| self.conclusion(case).is_some_and(|(end, _)| end.at < signal.at)) {
                break;
            }
            let Signal { at, sign, heard } = *signal;
            let moved = |reason| Transition { at, reason, event: Some(heard.id.clone()) };
            let reason = match (sign, open.as_ref().map(|case| case.kind)) {
                (Sign::Trouble(kind) | Sign::Aftermath(kind), Some(current)) if kind == current => {
                    // We heard of it when the first of its signs arrived, whichever that was.
                    if let Some(case) = open.filter(|case| heard.received_at.max(last_opened(case)) < case.heard_at) {
                        (case.heard_at, case.live) = (heard.received_at.max(last_opened(case)), !heard.imported);
                    }
                    continue;
                }
                (Sign::Trouble(CaseKind::PriceConsent) | Sign::Aftermath(_), Some(_)) => continue,
                (Sign::Aftermath(_), None) if excused => continue,
                (Sign::Trouble(kind) | Sign::Aftermath(kind), _) => {
                    if !self.is_overtaken(at) {
                        open.into_iter().for_each(|case| case.transitions.push(moved(Move::Rerouted)));
                        self.open(&mut cases, kind, signal);
                        excused = false;
                    }
                    continue;
                }
                (Sign::Paid, _) => Move::Paid,
                (Sign::Uncancelled, Some(CaseKind::BillingIssue))
                | (Sign::InGoodStanding, Some(CaseKind::PriceConsent)) => continue,
                (Sign::Uncancelled, _) => Move::Uncancelled,
                (Sign::ConsentGiven, Some(CaseKind::PriceConsent)) => Move::ConsentGiven,
                (Sign::ConsentGiven, _) => continue,
                (Sign::InGoodStanding, _) => Move::InGoodStanding,
                (Sign::ProductChanged, _) => Move::ProductChanged,
                (Sign::Paused, _) => Move::Paused,
                (Sign::Refunded, _) => Move::Refunded,
            };
            excused |= matches!(reason, Move::ProductChanged | Move::Paused);
            if let Some(case) = open {
                let payment = self.evidence.payment_for(self.key, self.standing.terms.start);
                case.recovered_usd_micros =
                    payment.filter(|_| reason == Move::Paid).map_or(0, Payment::kept_usd_micros);
                case.transitions.push(moved(reason));
            }
            if reason == Move::Refunded {
                break;
            }
        }
        cases.iter_mut().for_each(|case| self.finish(case));
        cases
    }

    /// Trouble that comes back within a period reopens its case.
    fn open(&self, cases: &mut Vec<Case>, kind: CaseKind, Signal { at, heard, .. }: &Signal<'_>) {
        let mut transitions =
            cases.extract_if(.., |case| case.kind == kind).next().map(|case| case.transitions).unwrap_or_default();
        transitions.push(Transition { at: *at, reason: Move::Opened, event: Some(heard.id.clone()) });
        let start = self.standing.terms.start;
        let prices = self.evidence.periods_of(self.key).rev().filter(|&(earlier, _)| earlier <= start);
        cases.push(Case {
            purchase: self.key.clone(),
            kind,
            period_start: start,
            product: self.standing.terms.product.clone(),
            transitions,
            stage: Stage::AtRisk,
            access_ends: None,
            end_is_stated: false,
            at_risk_usd_micros: prices
                .flat_map(|(_, period)| period.events.iter().rev())
                .filter_map(|(_, event)| event.price_usd_micros.filter(|_| event.change.opens_period()))
                .find(|&price| price > 0)
                .unwrap_or(0),
            at_risk_is_estimate: false,
            recovered_usd_micros: 0,
            heard_at: heard.received_at.max(*at),
            heard_lapsed_at: None,
            live: !heard.imported,
            found_by_read: matches!(heard.fact.kind, crate::FactKind::Read(_)),
            review_at: None,
        });
    }

    /// Whether a later period had been paid for by then, which makes this one's trouble old news.
    fn is_overtaken(&self, at: Time) -> bool {
        let mut earlier = self.evidence.payments.iter().take_while(|payment| payment.known_at() < at);
        earlier.any(|payment| payment.is_of(self.key) && payment.terms().start > self.standing.terms.start)
    }

    /// The first payment, transfer or later case after the case last opened.
    fn conclusion(&self, case: &Case) -> Option<Conclusion> {
        let (opened, payments) = (last_opened(case), &self.evidence.payments);
        let by = |heard: &Heard<'_>, reason| {
            (Transition { at: heard.fact.time(), reason, event: Some(heard.id.clone()) }, 0)
        };

        let paid = payments[payments.partition_point(|payment| payment.known_at() < opened)..]
            .iter()
            .find(|payment| self.is_recovery(payment, opened));
        let paid = paid.map(|payment| {
            let event = Some(payment.proof.source.clone());
            (Transition { at: payment.known_at(), reason: Move::Paid, event }, payment.kept_usd_micros())
        });
        let mut away = self.evidence.transfers_away.iter().filter(|_| self.held.is_none());
        let away = away
            .find(|(heard, store)| heard.fact.time() >= opened && store.is_none_or(|store| *store == self.key.store));
        let later = self.evidence.periods_of(self.key).filter(|&(start, _)| start > case.period_start);
        let mut troubles =
            later.flat_map(|(_, period)| &period.signals).filter(|signal| matches!(signal.sign, Sign::Trouble(_)));
        let ends = [
            paid,
            away.map(|(heard, _)| by(heard, Move::Transferred)),
            troubles.next().map(|next| by(&next.heard, Move::Rerouted)),
        ];
        ends.into_iter().flatten().min_by_key(|(end, _)| end.at)
    }

    /// A renewal of this purchase is, and so is a new one for the same access. One that was running already is not.
    fn is_recovery(&self, payment: &Payment<'_>, opened: Time) -> bool {
        let later = payment.terms().start > self.standing.terms.start;
        match (payment.purchase(), payment.first_start()) {
            (Some(key), _) if key.is_same(self.key) => later,
            _ if !self.overlaps(&payment.terms().entitlements) => false,
            (Some(other), _) => {
                let mut earlier = self
                    .evidence
                    .periods_of(other)
                    .filter(|&(start, _)| start < opened && start != payment.terms().start);
                earlier.next_back().is_none_or(|(_, period)| !period.standing().access(opened, Duration::ZERO).active)
            }
            (None, first_start) => later && (*payment.store == self.key.store || first_start >= Some(opened)),
        }
    }

    fn overlaps(&self, entitlements: &[String]) -> bool {
        let ours = &self.standing.terms.entitlements;
        ours.is_empty() || entitlements.iter().any(|name| ours.contains(name))
    }

    /// Adds what the clock and the customer's other purchases do to a case, and its stage.
    fn finish(&self, case: &mut Case) {
        let conclusion = self.conclusion(case).filter(|_| case.is_open());
        // What a read has added counts too, unless a payment has since replaced the period.
        let resolved = self
            .held
            .filter(|held| held.standing.terms.start == case.period_start || (case.is_open() && conclusion.is_none()));
        let access = resolved.map_or_else(|| self.standing.access(self.now, Duration::ZERO), |held| held.access);
        let lapsed_at = access.expires_at.filter(|_| !access.active).map(|end| end.max(last_opened(case)));
        let lost_at = lapsed_at.map(|at| at + self.lost_after);
        let stated = [resolved.map_or(&self.standing, |held| &held.standing).terms.end, self.standing.terms.grace_end];
        (case.access_ends, case.end_is_stated) = (access.expires_at, stated.contains(&access.expires_at));

        if case.is_open() {
            let by_clock = |at, reason| Some((Transition { at, reason, event: None }, 0));
            let end = match (conclusion, self.other_access(case)) {
                (Some((end, _)), _) if lost_at.is_some_and(|lost_at| lost_at < end.at) => {
                    lost_at.and_then(|at| by_clock(at, Move::WindowEnded))
                }
                (Some(conclusion), _) => Some(conclusion),
                (None, _) if self.held.is_none() => by_clock(last_opened(case), Move::Transferred),
                (None, Some(other)) => {
                    case.review_at = other.access.expires_at;
                    let (at, event) = (
                        other.standing.terms.start.min(self.now).max(last_opened(case)),
                        Some(other.standing.decided_by.clone()),
                    );
                    Some((Transition { at, reason: Move::OtherAccess, event }, 0))
                }
                (None, None) => lost_at.filter(|&at| at <= self.now).and_then(|at| by_clock(at, Move::WindowEnded)),
            };
            match end {
                Some((end, revenue)) => {
                    case.transitions.push(end);
                    case.recovered_usd_micros = revenue;
                }
                None => case.review_at = lost_at.or(access.expires_at),
            }
        }
        if let Some(at) = lapsed_at.filter(|&at| case.closed_at().is_none_or(|closed_at| at < closed_at)) {
            let standing = resolved.map_or(&self.standing, |held| &held.standing);
            let event = standing.ended.map(|_| standing.decided_by.clone());
            // The clock would have told us by the period's natural end, whenever the event came.
            let told = self
                .period
                .events
                .iter()
                .find(|(heard, _)| Some(heard.id) == event.as_ref())
                .map(|(heard, _)| heard.received_at);
            let told = told.min(standing.terms.end.max(standing.terms.grace_end));
            (case.stage, case.heard_lapsed_at) = (Stage::Lapsed, Some(told.unwrap_or(at).max(at).max(case.heard_at)));
            let place = case.transitions.len() - usize::from(!case.is_open());
            case.transitions.insert(place, Transition { at, reason: Move::Lapsed, event });
        }
    }

    fn other_access(&self, case: &Case) -> Option<&Subscription> {
        // Stripe starts new periods of a subscription that is still unpaid.
        let moved_on = |held: &Subscription| {
            held.standing.terms.start > case.period_start
                && !(self.key.store.is_stripe() && case.kind == CaseKind::BillingIssue)
        };
        let others = self.holdings.subscriptions.iter().filter(|held| held.access.active);
        let others: Vec<_> = others.collect();
        // Another purchase makes up for this one only if nothing that it gave is lost.
        let is_given =
            |name| others.iter().any(|it| it.key != *self.key && it.standing.terms.entitlements.contains(name));
        let all_given = self.standing.terms.entitlements.iter().all(is_given);
        let others = others.iter().copied().filter(|held| {
            if held.key == *self.key {
                moved_on(held)
            } else {
                all_given && self.overlaps(&held.standing.terms.entitlements)
            }
        });
        others.max_by_key(|held| held.access.expires_at.unwrap_or(Time::MAX))
    }
}

fn last_opened(case: &Case) -> Time {
    case.transitions
        .iter()
        .rfind(|transition| transition.reason == Move::Opened)
        .map_or(case.opened_at(), |opened| opened.at)
}
