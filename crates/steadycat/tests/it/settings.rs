//! What the commands do about settings that differ from those in the database.

use std::process::Command;

use jiff::Timestamp;
use serde_json::json;
use steadycat_sandbox::{Clock, World};
use steadycat_testkit::{ADMIN_KEY, TestDatabase};

use crate::served::{LocalRevenueCat, Served, answer, eventually, outcome, purchase, steadycat};
use crate::wallets::{CREDITS, serve_with};

async fn credits_of(served: &Served, user: &str) -> serde_json::Value {
    answer(served.get(&format!("/v1/customers/{user}/wallet"))).await.1["balances"]["credits"].take()
}

#[tokio::test]
async fn no_file_removes_nothing_and_an_empty_one_is_refused() {
    let (database, file) = (TestDatabase::sqlite(), "steadycat.toml");
    serve_with(&database, CREDITS).deliver(&[purchase("A")]).await;
    std::fs::write(database.folder.path().join(file), "").unwrap();
    let (code, output) = outcome(steadycat(&database).arg("serve"));
    assert!(code == 2 && output.contains("retired"), "{output}");

    std::fs::remove_file(database.folder.path().join(file)).unwrap();
    std::fs::write(database.folder.path().join("events.jsonl"), purchase("B").body()).unwrap();
    assert_eq!(outcome(steadycat(&database).args(["import", "events.jsonl"])).0, 0);
    let served = Served::start(&database);
    served.deliver(&[purchase("C")]).await;
    for user in ["A", "B", "C"] {
        assert_eq!(credits_of(&served, user).await, 50, "{user}");
    }
}

#[tokio::test]
async fn one_call_credits_what_was_mapped_late() {
    let database = TestDatabase::sqlite();
    let served = serve_with(&database, CREDITS);
    let chest = purchase("A").with("type", "NON_RENEWING_PURCHASE").with("product_id", "chest");
    served.deliver(&[chest.without("expiration_at_ms").without("entitlement_ids")]).await;
    let listed = answer(served.admin("/v1/uncredited")).await.1["items"][0].take();
    assert_eq!([&listed["customer"], &listed["product_id"], &listed["reason"]], ["A", "chest", "unmapped"]);

    let served = serve_with(&database, "[currencies.credits]\nproducts = { chest = 7 }");
    let credit = served.client.post(served.url("/v1/uncredited/credit")).bearer_auth(ADMIN_KEY);
    assert_eq!(answer(credit).await, (200, json!({"credited": 1, "still_unmapped": 0})));
    assert_eq!(credits_of(&served, "A").await, 7);
    assert_eq!(answer(served.admin("/v1/status")).await.1["uncredited"], json!([]));
}

/// A RevenueCat that has neither project, so that reads decide nothing.
async fn projects(database: &TestDatabase) -> impl Fn(&str) -> Command {
    let revenuecat = LocalRevenueCat::start(World::new(1, Clock::Frozen(Timestamp::now()))).await;
    move |project| {
        let mut command = revenuecat.steadycat(database);
        command.env("STEADYCAT_REVENUECAT_PROJECT_ID", project);
        command
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn another_project_exits_with_2_unless_it_is_meant() {
    let database = TestDatabase::sqlite();
    let of_project = projects(&database).await;
    drop(Served::run(of_project("one").arg("serve")));
    for command in ["serve", "reconcile", "import"] {
        let (code, output) = outcome(of_project("two").arg(command));
        assert!(code == 2 && output.contains("`one`"), "{command}: {output}");
    }
    drop(Served::run(of_project("two").args(["serve", "--change-project"])));
    assert_eq!(outcome(of_project("one").arg("serve")).0, 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn two_projects_share_a_postgres_in_their_own_schemas() {
    let database = TestDatabase::postgres();
    let of_project = projects(&database).await;
    let start = |project| Served::run(of_project(project).env("STEADYCAT_SCHEMA", project).arg("serve"));
    let (one, two) = (start("one"), start("two"));
    one.deliver(&[purchase("A")]).await;
    two.deliver(&[purchase("B")]).await;
    assert_eq!([one.is_pro("A").await, one.is_pro("B").await], [true, false]);
    assert_eq!([two.is_pro("A").await, two.is_pro("B").await], [false, true]);
    let in_view =
        async || Some(database.sql("SELECT app_user_id FROM two.current_entitlements")).filter(|it| !it.is_empty());
    assert_eq!(eventually("the view", in_view).await, "B");
}
