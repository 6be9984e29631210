use steadycat_sandbox::ActionError::*;
use steadycat_sandbox::{Interval, Store, Timing};

use crate::support::{play, truth, try_play, world};

#[test]
fn impossible_actions_name_their_cause_and_change_nothing() {
    let monthly = "purchase product=pro_monthly";
    let on_play = "purchase product=pro_monthly store=play_store";
    let unsupported = |store, feature| Unsupported { store, feature };
    let cases = [
        ("wait 1d", "purchase product=gold", UnknownProduct("gold".into())),
        ("wait 1d", "cancel", NoSuchPurchase),
        ("wait 1d", "purchase product=lifetime trial=true", NoTrial("lifetime".into())),
        ("wait 1d", "purchase product=lifetime quantity=2", QuantityNotAllowed),
        ("wait 1d", "purchase product=coins_100 family_shared=true", NotShareable),
        ("wait 1d", "purchase product=lifetime store=promotional", unsupported(Store::Promotional, "purchases")),
        ("wait 1d", "grant entitlement=gold length=1d", UnknownEntitlement("gold".into())),
        ("wait 1d", "revoke entitlement=pro", NotGranted("pro".into())),
        ("wait 1d", "login to=guest", InvalidUserId("guest".into())),
        ("wait 1d", "restore from=b", UnknownCustomer("b".into())),
        ("wait 1d", "spend_currency currency=CRD amount=1", NotEnough { currency: "CRD".into(), balance: 0 }),
        ("wait 1d", "grant_currency currency=CRD amount=2000000001", BalanceTooHigh("CRD".into())),
        (monthly, "purchase product=pro_annual", AlreadyOwned("pro_monthly".into())),
        (monthly, "pause length=7d", unsupported(Store::AppStore, "pausing")),
        (monthly, "decline_card past_due=true", unsupported(Store::AppStore, "staying past due")),
        ("wait 1d", "purchase product=pro_monthly commitment=true", NoCommitmentPlan("pro_monthly".into())),
        (
            "wait 1d",
            "purchase product=pro_annual store=stripe commitment=true",
            unsupported(Store::Stripe, "commitment plans"),
        ),
        ("wait 1d", "purchase product=lifetime store=stripe incomplete=true", NeedsFirstCharge("incomplete")),
        (
            "wait 1d",
            "purchase product=pro_annual renewal_blocked=true",
            unsupported(Store::AppStore, "blocked renewals"),
        ),
        ("wait 1d", "temporary_grant product=coins_100", NoEntitlement("coins_100".into())),
        ("wait 1d", "temporary_grant product=lifetime confirmed_after=25h", OutageTooLong),
        (monthly, "temporary_grant product=pro_monthly", AlreadyOwned("pro_monthly".into())),
        (monthly, "consent", NoPriceIncrease),
        (monthly, "decline_card unpaid=true grace=3d", SeveralDeclines),
        (monthly, "decline_card unpaid=true", unsupported(Store::AppStore, "staying unpaid")),
        (monthly, "change_product to=pro_annual mode=deferred", unsupported(Store::AppStore, "replacement modes")),
        (on_play, "change_product to=pro_annual mode=charge_prorated_price", NotProratable),
        (
            "purchase product=premium_monthly store=play_store",
            "change_product to=pro_monthly mode=charge_prorated_price",
            NotProratable,
        ),
        (on_play, "change_product to=pro_annual mode=deferred timing=now", TimingFixed(Timing::Deferred)),
        (
            "purchase product=pro_monthly store=rc_billing",
            "change_product to=pro_annual timing=now",
            TimingFixed(Timing::Deferred),
        ),
        (monthly, "uncancel", NotCancelled),
        (monthly, "recover", WrongStanding("active")),
        (monthly, "reverse_refund", NotRefunded),
        (monthly, "extend by=0s", ZeroLength),
        (monthly, "restore from=a", SameCustomer),
        (monthly, "change_product to=lifetime", NotInGroup("lifetime".into())),
        (monthly, "change_product to=pro_annual timing=now", TimingFixed(Timing::Deferred)),
        ("purchase product=pro_monthly; cancel", "renew", NotRenewing),
        ("purchase product=pro_monthly; wait 29d 23h", "refund", AlreadyRenewed),
        ("purchase product=pro_monthly; expire", "purchase product=pro_annual trial=true", TrialUsed),
        ("purchase product=pro_monthly; fail_billing; wait 61d", "recover", WrongStanding("over")),
        ("purchase product=pro_monthly trial=true", "refund", NothingToRefund),
        (
            "purchase product=lifetime store=stripe; refund",
            "reverse_refund",
            unsupported(Store::Stripe, "reversing a refund"),
        ),
    ];
    for (before, step, expected) in cases {
        let mut world = world();
        play(&mut world, "a", &format!("set_attribute name=x value=y; {before}"));
        let unchanged = (truth(&world, "a"), world.events().len());
        assert_eq!(try_play(&mut world, "a", step), Err(expected), "{before}; {step}");
        assert_eq!((truth(&world, "a"), world.events().len()), unchanged, "{before}; {step}");
    }
}

#[test]
fn intervals_read_back_as_written_and_have_bounds() {
    for text in ["0s", "250ms", "5m", "30d", "1d 2h 3m"] {
        assert_eq!(text.parse::<Interval>().unwrap().to_string(), text);
    }
    for text in ["", "30", "-1d", "1 month", "40000d"] {
        assert!(text.parse::<Interval>().is_err(), "{text}");
    }
}
