//! RevenueCat's scheduled export of transactions.

use std::io::Write;

use flate2::write::GzEncoder;
use steadycat_testkit::{TestDatabase, Webhook, now_ms};

use crate::served::{Served, answer, outcome, steadycat};
use crate::wallets::{CREDITS, serve_with};

const HEADER: &str = "rc_original_app_user_id,rc_last_seen_app_user_id_alias,country,product_identifier,start_time,\
    end_time,grace_period_end_time,store,is_auto_renewable,is_trial_period,is_sandbox,price_in_usd,store_transaction_id,\
    original_store_transaction_id,refunded_at,unsubscribe_detected_at,billing_issues_detected_at,entitlement_identifiers,\
    renewal_number,updated_at\n";

/// `<-3>` stands for three days before `now`.
fn dated(rows: &str, now_ms: i64) -> String {
    (-99..99).fold(rows.into(), |rows: String, days: i64| {
        let time = jiff::Timestamp::from_millisecond(now_ms + days * 86_400_000).unwrap();
        rows.replace(&format!("<{days}>"), &time.strftime("%F %T").to_string())
    })
}

fn import(database: &TestDatabase, file: impl AsRef<[u8]>) -> (i32, String) {
    std::fs::write(database.folder.path().join("export"), file).unwrap();
    outcome(steadycat(database).args(["import", "export"]))
}

#[tokio::test]
async fn each_kind_of_row_gives_the_right_access() {
    let (database, now) = (TestDatabase::sqlite(), now_ms());
    let rows = r#"$RCAnonymousID:1,renewed,US,monthly,<-5>,<25>,,app_store,true,false,false,9.99,12,11,,,,"[""pro""]",2,<-5>
$RCAnonymousID:1,renewed,US,monthly,<-35>,<-5>,,app_store,true,false,false,9.99,11,11,,,,"[""pro""]",1,<-35>
trying,trying,US,monthly,<-1>,<6>,,app_store,t,t,f,0,21,21,,,,"{pro,extra}",1,<-1>
left,left,US,monthly,<-35>,<-5>,,app_store,true,false,false,9.99,31,31,,<-20>,,"[""pro""]",1,<-20>
refunded,refunded,US,monthly,<-5>,<25>,,app_store,true,false,false,0,41,41,<-2>,,,"[""pro""]",1,<-2>
grace,grace,US,monthly,<-32>,<-2>,<14>,app_store,true,false,false,9.99,51,51,,,<-2>,"[""pro""]",1,<-2>
forever,forever,US,lifetime,<-50>,,,play_store,false,false,false,99,GPA.1,GPA.1,,,,"[""pro""]",1,<-50>
coins,coins,US,coins,<-50>,,,play_store,false,false,false,1,GPA.2,GPA.2,,,,,1,<-50>
void,void,US,monthly,<-5>,<25>,,play_store,true,false,false,9.99,GPA.3,GPA.3,,,,"[""pro""]",1,<-5>
tester,tester,US,monthly,<-1>,<6>,,app_store,true,false,true,9.99,61,61,,,,"[""pro""]",1,<-1>
gift,gift,US,rc_promo_pro_monthly,<-1>,<29>,,promotional,false,false,false,0,71,71,,,,"[""pro""]",1,<-1>
extended,extended,US,monthly,<-35>,<-5>,,app_store,true,false,false,9.99,81,81,,<-30>,,"[""pro""]",1,<-30>
recovered,recovered,US,monthly,<-35>,<-5>,,play_store,true,false,false,9.99,GPA.4,GPA.4,,,<-5>,{pro},1,<-5>
gone,gone,US,monthly,<-98>,<-68>,,app_store,true,false,false,9.99,95,95,,,,{pro},1,<-98>
gone,gone,US,monthly,<-68>,<-38>,,app_store,true,false,false,9.99,96,95,,,,{pro},2,<-68>
seller,seller,US,monthly,<-9>,<21>,,app_store,true,false,false,9.99,91,91,,<-8>,,{pro},1,<-8>
"#;
    let file = dated(&format!("{HEADER}{rows}"), now);
    let later = "extended,extended,US,monthly,<-35>,<9>,,app_store,true,false,false,9.99,81,81,,,,{pro},1,<-6>
recovered,recovered,US,monthly,<-35>,<25>,,play_store,true,false,false,9.99,GPA.4,GPA.4,,,,{pro},1,<-3>
heir,heir,US,monthly,<-9>,<21>,,app_store,true,false,false,9.99,91,91,,<-8>,,{pro},1,<-2>
void,void,US,monthly,<-5>,<-6>,,play_store,true,false,false,9.99,GPA.3,GPA.3,,,,{pro},1,<-4>";
    assert_eq!(import(&database, dated(&format!("{HEADER}{later}"), now)).0, 0);
    let mut gzipped = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzipped.write_all(file.as_bytes()).unwrap();
    assert_eq!(import(&database, gzipped.finish().unwrap()).0, 0);
    let (code, again) = import(&database, &file);
    assert!(code == 0 && again.starts_with("Imported 0 events") && again.contains("Left out 1 period that"), "{again}");

    let served = Served::start(&database);
    let expected = "renewed subscribed, trying trial, left expired, refunded refunded, grace grace_period, \
        forever lifetime, coins no_purchase, void expired, tester no_purchase, gift promotional, \
        extended subscribed, recovered subscribed, seller no_purchase, heir subscribed, gone expired";
    for (user, reason) in expected.split(", ").filter_map(|pair| pair.split_once(' ')) {
        assert_eq!(
            answer(served.get(&format!("/v1/customers/{user}/entitlements/pro"))).await.1["reason"],
            reason,
            "{user}"
        );
    }
    assert_eq!(outcome(steadycat(&database).args(["rebuild", "--dry-run"])).0, 0);
}

#[tokio::test]
async fn a_payment_that_a_webhook_has_credited_is_not_credited_again() {
    let database = TestDatabase::sqlite();
    let served = serve_with(&database, CREDITS);
    // The export has whole seconds, and even by those the payment comes after the currency was set up.
    let bought = Webhook::new("INITIAL_PURCHASE", "bought", "A", now_ms() + 1000);
    served.deliver(std::slice::from_ref(&bought)).await;
    let (transaction, at) =
        (bought.0["transaction_id"].as_str().unwrap(), bought.0["purchased_at_ms"].as_i64().unwrap());
    let row = format!("A,A,US,monthly,<0>,<30>,,app_store,t,f,f,9.99,{transaction},A-subscription,,,,{{pro}},1,<0>");
    assert_eq!(import(&database, dated(&format!("{HEADER}{row}"), at)).0, 0);
    let customer = answer(served.get("/v1/customers/A")).await.1;
    assert!(
        customer["balances"]["credits"] == 50 && customer["subscriptions"].as_array().unwrap().len() == 1,
        "{customer}"
    );
}

#[test]
fn a_damaged_export_names_the_cause() {
    let database = TestDatabase::sqlite();
    let row = dated("A,A,US,monthly,<0>,<30>,,app_store,t,f,f,9.99,1,1,,,,{pro},1,<0>", now_ms());
    let cases = [
        (HEADER.replace("refunded_at,", ""), "lacks the columns refunded_at"),
        (format!("{HEADER}{}", row.replace(",1,1,", ",1.23E+14,1,")), "line 2: the spreadsheet has rounded"),
        (format!("{HEADER}{}", &row[..60]), "cut short"),
        (format!("{HEADER}A,A,US,monthly,1/2/27 8:27,,,app_store,f,f,f,1,1,1,,,,,1,"), "start_time is no time"),
        ("id,premium\nA,true\n".into(), "it is neither"),
    ];
    for (file, cause) in cases {
        let (code, output) = import(&database, file);
        assert!(code == 1 && output.contains(cause), "{output}");
    }
    assert_eq!(database.sql("SELECT count(*) FROM customers"), "0");
}
