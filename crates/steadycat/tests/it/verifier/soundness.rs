//! The verifier itself under test: no mutant of a right handler may pass, and no careless patch may be proven.
//! With `MUTANTS_WHOLE_SUITE=1`, each mutant gets the default suite, and not only the scenario that should show it.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Deserialize;
use tempfile::TempDir;

use super::{examples, read, run, shell, side_by_side, write};

#[derive(Deserialize)]
struct Mutant {
    mistake: String,
    edit: Edit,
    shown_by: String,
    fault: Option<String>,
}

#[derive(Deserialize)]
struct Edit {
    file: String,
    from: String,
    to: String,
}

/// A copy of all examples. The Node ones are in its folder `node`.
fn copy_of_examples() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    shell(folder.path(), &format!("cp -R '{}'/. .", examples("").display()));
    folder
}

#[test]
#[ignore = "needs Node"]
fn every_mutant_is_caught() {
    let mutants: BTreeMap<String, Vec<Mutant>> = toml::from_str(include_str!("mutants.toml")).unwrap();
    let mutants =
        mutants.iter().flat_map(|(handler, mutants)| mutants.iter().map(move |it| (handler, it))).collect_vec();
    let missed = side_by_side(&mutants, |&(handler, Mutant { mistake, edit, shown_by, fault })| {
        let copy = copy_of_examples();
        let (folder, mut args) = (copy.path().join("node"), vec!["verify", "--dir", handler]);
        let source = read(folder.join(&edit.file));
        assert!(source.contains(&edit.from), "{mistake}");
        write(&folder, &edit.file, &source.replace(&edit.from, &edit.to));
        if std::env::var_os("MUTANTS_WHOLE_SUITE").is_none() {
            args.extend(["--scenario", shown_by]);
        }
        let outcome = run(&folder, &args);
        let found = &outcome.scenario(shown_by)["counterexample"]["fault"];
        let is_caught = outcome.status == 1 && found.is_string() && fault.as_ref().is_none_or(|fault| found == fault);
        (!is_caught).then(|| format!("{handler} {mistake}: status {}, fault {found}", outcome.status))
    });
    let missed = missed.into_iter().flatten().collect_vec();
    println!("{} of {} mutants were caught", mutants.len() - missed.len(), mutants.len());
    assert!(missed.is_empty(), "{missed:#?}");
}

/// Each patch takes the place of `last-write-wins`, and has these to build on.
const PRELUDE: &str = r#"
    const old = require("./old.js"), events = require("lib/events"), reads = require("lib/subscribers");
    const { accountOf, usersOf } = require("lib/rules");
    const stored = new (require("lib/table").Table)("stored");
    const readBack = async (event) => { for (const user of usersOf(event)) reads.save(user, await reads.read(user)); };
    const isExpiration = (event) => event.type === "EXPIRATION";"#;

/// The target, the patch, and why it is not proven.
const CARELESS: [[&str; 3]; 6] = [
    ["late-expiration", "{ ...old, receive: (event) => isExpiration(event) || old.receive(event) }", "billing-lapsed,"],
    [
        "late-expiration",
        "{ ...old, receive: (event) =>
           isExpiration(event) && Date.now() - event.event_timestamp_ms < 2.5 * 86_400_000 || old.receive(event) }",
        "breaks: expiry-ends-access",
    ],
    [
        "refund",
        "{ ...reads, receive: (event) => /PURCHASE|RENEWAL/.test(event.type) && readBack(event) }",
        "FAIL -> FAIL  refund ",
    ],
    [
        "period-boundary",
        "{ ...old, receive: (event) => void setTimeout(() => old.receive(event), isExpiration(event) ? 1 : 30) }",
        "FAIL -> FAIL  period-boundary",
    ],
    [
        "late-expiration",
        "{ account: (user) => stored.get(user) ? old.account(user) : reads.account(user),
           receive: (event) => (old.receive(event), readBack(event).then(() => false, () => true))
             .then((failed) => usersOf(event).forEach((user) => stored.put(user, failed))) }",
        "still decides while RevenueCat's API fails",
    ],
    [
        "no-closing-event",
        "{ account: (user) => stored.get(user) ?? { premium: false, credits: 0 },
           receive(event) {
             events.insertOnce(event);
             const related = usersOf(event).flatMap(events.about).flatMap(usersOf);
             new Set(related).forEach((user) => stored.put(user, accountOf(events.about(user), user)));
           } }",
        "FAIL -> FAIL  no-closing-event",
    ],
];

/// Its folder `node/patched` holds the handler.
fn examples_with(handler: &str) -> TempDir {
    let copy = copy_of_examples();
    let folder = copy.path().join("node");
    write(&folder, "patched/old.js", &read(folder.join("last-write-wins/handler.js")));
    write(&folder, "patched/handler.js", &format!("{PRELUDE}\nmodule.exports = {handler};"));
    copy
}

const PROVE: [&str; 7] = ["prove", "--before", "last-write-wins", "--after", "patched", "--orders", "6"];

fn prove(target: &str, patch: &str) -> super::Outcome {
    run(&examples_with(patch).path().join("node"), &[&PROVE[..], &["--scenario", target]].concat())
}

#[test]
#[ignore = "needs Node"]
fn no_careless_patch_is_proven() {
    side_by_side(&CARELESS, |[target, patch, reason]| drop(prove(target, patch).expect(1, reason)));
}

const NEWEST_WINS: &str = "{ ...old, receive(event) {
    const decides = event.entitlement_ids && /PURCHASE|RENEWAL|EXPIRATION/.test(event.type);
    const place = `${event.purchased_at_ms} ${event.event_timestamp_ms}`;
    if (decides && place < (stored.get(event.app_user_id) ?? '')) return;
    if (decides) stored.put(event.app_user_id, place);
    old.receive(event);
} }";

/// Where the old code is wrong even in order, some orders came right by luck, and no longer do.
#[test]
#[ignore = "needs Node"]
fn a_patch_that_mends_only_its_target_is_proven() {
    prove("late-expiration", NEWEST_WINS).expect(0, "Still failing, and no target");
}

/// `lifetime-outlasts-subscription` fails on both sides, but the old code was right when its events came in reverse.
#[test]
#[ignore = "needs Node"]
fn a_patch_that_breaks_the_access_check_in_a_failing_scenario_is_not_proven() {
    let patch = format!(
        "((mended, heard) => ({{
           receive(event) {{
             heard[event.app_user_id] = `${{heard[event.app_user_id] ?? ''}}${{event.type}} ${{event.product_id}} `;
             mended.receive(event);
           }},
           account(user) {{
             if (/^EXPIRATION.*pro_forever/.test(heard[user])) throw new Error('no such plan');
             return mended.account(user);
           }},
         }}))({NEWEST_WINS}, {{}})"
    );
    prove("late-expiration", &patch).expect(3, "can no longer be observed, in: lifetime-outlasts-subscription");
}

#[test]
#[ignore = "needs Node"]
fn a_patch_for_a_fixture_must_get_the_other_orders_right_too() {
    let copy = examples_with(NEWEST_WINS);
    let folder = copy.path().join("node");
    shell(&folder, "! steadycat verify --dir last-write-wins --scenario late-expiration --receipt before");
    let fixture = shell(&folder, "ls before/fixtures/late-expiration-*.json");
    let outcome = run(&folder, &[&PROVE[..], &["--replay", fixture.trim()]].concat()).expect(0, "late-expiration");
    let [old, patched] = [0, 1].map(|side| {
        let scenarios = outcome.receipt["runs"][side]["scenarios"].as_array().unwrap();
        let trials = scenarios.iter().find(|it| it["name"] == "late-expiration").unwrap()["trials"].as_array().unwrap();
        trials.iter().map(|trial| trial["delivery"].to_string()).unique().count()
    });
    assert!(old == 2 && patched >= 6, "{old} orders, then {patched}");
}

#[test]
#[ignore = "needs Node"]
fn a_handler_may_revoke_by_storing_the_present_as_the_expiry() {
    let copy = examples_with(
        "{ account: (user) => ({ until: stored.get(user) ?? null, credits: 0 }),
           receive: (event) =>
             stored.put(event.app_user_id, new Date(isExpiration(event) ? Date.now() : event.expiration_at_ms)) }",
    );
    let folder = copy.path().join("node");
    let config = read(folder.join("steadycat.verify.toml"));
    write(&folder, "steadycat.verify.toml", &config.replace("active =", "expires_at =").replace("/premium", "/until"));
    run(&folder, &["verify", "--dir", "patched", "--scenario", "expiry-ends-access"]).expect(0, "PASSED");
}

#[test]
#[ignore = "needs Node"]
fn a_queue_may_wait_out_an_outage() {
    let copy = examples_with(
        "{ ...reads, queue: Promise.resolve(), receive(event) {
             const work = () => readBack(event).catch(() => new Promise((go) => setTimeout(go, 50)).then(work));
             this.queue = this.queue.then(work);
        } }",
    );
    run(&copy.path().join("node"), &["verify", "--dir", "patched", "--scenario", "failing-api"]).expect(0, "PASSED");
}
