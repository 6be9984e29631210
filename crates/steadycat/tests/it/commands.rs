use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::json;
use steadycat_testkit::{ADMIN_KEY, DAY_MS, TestDatabase, Webhook, on_both_databases};

use crate::served::{BINARY, Served, answer, outcome, purchase, steadycat};

on_both_databases!(async explain_and_rebuild_work_beside_the_server);

async fn explain_and_rebuild_work_beside_the_server(database: &TestDatabase) {
    const START: i64 = 1_704_067_200_000;
    let served = Served::start(database);
    let event =
        |event_type, id, day| Webhook::new(event_type, id, "A", START + day * DAY_MS).with("aliases", vec!["\x1b[2J"]);
    let late = event("EXPIRATION", "e2", 0).with("event_timestamp_ms", START + 30 * DAY_MS);
    let renewal = event("RENEWAL", "e3", 31).with("expiration_at_ms", 4_102_444_800_000_i64);
    served.deliver(&[event("INITIAL_PURCHASE", "e1", 0)]).await;
    served.deliver(&[renewal]).await;
    served.deliver(&[late.clone(), late]).await;

    let (code, output) = outcome(steadycat(database).args(["explain", "A"]));
    let lines: Vec<String> = output.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let expected = [
        "pro active until 2100-01-01T06:00:00Z subscribed RENEWAL e3 production/app_store/A-subscription",
        "1 1 2024-01-01T00:00:00Z INITIAL_PURCHASE e1 processed monthly until 2024-01-31T00:00:00Z, will renew",
        "2 3 (x2) 2024-01-31T00:00:00Z EXPIRATION e2 skipped: stale_transition monthly until 2100-01-01T00:00:00Z, will renew",
        "3 2 2024-02-01T00:00:00Z RENEWAL e3 processed monthly until 2100-01-01T00:00:00Z, will renew",
    ];
    assert!(
        code == 0
            && !output.contains('\x1b')
            && expected
                .iter()
                .all(|line| lines.iter().any(|found| found.trim_end_matches(" no eligible recovery case") == *line)),
        "{output}"
    );
    assert_eq!(outcome(steadycat(database).args(["explain", "a"])).0, 1);

    database.lose_purchases();
    let (code, output) = outcome(steadycat(database).args(["rebuild", "--dry-run"]));
    assert!(
        code == 1 && output.contains("purchase production/app_store/A-subscription") && !served.is_pro("A").await,
        "{output}"
    );
    let (code, output) = outcome(steadycat(database).arg("rebuild"));
    assert!(code == 0 && output.contains("Differences repaired: 1") && served.is_pro("A").await, "{output}");
}

#[tokio::test]
async fn serve_refuses_to_start_until_init_has_made_credentials() {
    let folder = tempfile::tempdir().unwrap();
    let bare = |argument| {
        let mut command = Command::new(BINARY);
        command.arg(argument).current_dir(&folder).env_clear().env("STEADYCAT_LISTEN", "127.0.0.1:0");
        command
    };
    let (code, output) = outcome(&mut bare("serve"));
    assert!(code == 2 && output.contains("steadycat init") && !folder.path().join("steadycat.db").exists(), "{output}");
    assert!(outcome(&mut bare("rebuild")).1.contains("there is no SQLite file"));

    assert_eq!(outcome(&mut bare("init")).0, 0);
    let written = || std::fs::read_to_string(folder.path().join("steadycat.toml")).unwrap();
    let settings = written();
    assert_eq!((outcome(&mut bare("init")).0, written()), (1, settings.clone()));
    let value = |key| settings.lines().find_map(|line| line.strip_prefix(key)?.split('"').nth(1)).unwrap();
    assert!(value("api_key").len() >= 32 && value("api_key") != value("admin_key"));

    let served = Served::run(&mut bare("serve"));
    let request = served.unsigned(purchase("A").body()).header("authorization", value("webhook_authorization"));
    assert_eq!(answer(request).await.0, 200);
    for private in ["steadycat.toml", "steadycat.db", "steadycat.db-wal"] {
        let mode = std::os::unix::fs::MetadataExt::mode(&folder.path().join(private).metadata().unwrap());
        assert_eq!(mode & 0o077, 0, "{private}");
    }
}

#[tokio::test]
async fn the_demo_is_right_where_last_write_wins_is_wrong_and_its_curl_lines_work() {
    let mut demo = Command::new(BINARY).arg("demo").env_clear().stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(demo.stdout.take().unwrap()).lines().map(Result::unwrap);
    let lines: Vec<String> = lines.take_while(|line| !line.starts_with("Ctrl-C")).collect();
    let mut statuses = Vec::new();
    for line in lines.iter().filter(|line| line.contains("curl")) {
        let parts: Vec<&str> = line.split('\'').collect();
        let request =
            reqwest::Client::new().get(parts[2].trim()).header("authorization", parts[1].split_once(": ").unwrap().1);
        statuses.push(answer(request).await.0);
    }
    Command::new("sh").args(["-c", &format!("kill -INT {}", demo.id())]).status().unwrap();
    assert!(demo.wait().unwrap().success());

    assert!(statuses.len() >= 3 && statuses.iter().all(|&status| status == 200), "{statuses:?}");
    let wrong: Vec<_> = lines.iter().filter(|line| line.contains("WRONG")).collect();
    assert!(wrong.len() >= 3, "{lines:#?}");
    assert!(
        wrong.iter().all(|line| !line.contains("WRONG: locked out (") && !line.contains("WRONG: free access (")),
        "{lines:#?}"
    );
}

#[test]
fn doctor_notes_what_recovery_messages_lack() {
    let database = TestDatabase::sqlite();
    let (folder, translation) = (database.folder.path(), "templates/billing_issue.at_risk/pt");
    let doctor = |settings: &str| {
        std::fs::write(folder.join("steadycat.toml"), settings).unwrap();
        let (code, output) = outcome(steadycat(&database).arg("doctor"));
        assert_eq!(code, 0, "{output}");
        output
    };
    std::fs::create_dir_all(folder.join(translation)).unwrap();
    std::fs::write(folder.join(translation).join("title.txt"), "Pagamento recusado").unwrap();

    let output = doctor(
        "contact = { templates = 'templates', links.stripe = 'https://acme.example/billing' }
        campaigns.billing_issue.steps = [{ after = '1h', channel = 'push' }, { after = '2d', channel = 'push' }]",
    );
    for note in [
        "note  A step of campaigns.billing_issue will be skipped, because push is not set up.",
        "note  contact.links has no address for rc_billing, paddle.",
        "note  The template billing_issue.at_risk has untranslated parts in `pt`: body.txt, button.txt.",
    ] {
        assert_eq!(output.matches(note).count(), 1, "{note}\n{output}");
    }

    let output = doctor("campaigns.cancelled.steps = [{ after = '1h', channel = 'in_app' }]");
    assert!(["skipped", "contact.links", "untranslated"].iter().all(|word| !output.contains(word)), "{output}");
}

#[tokio::test]
async fn doctor_sees_a_campaign_that_was_made_in_the_dashboard() {
    let database = TestDatabase::sqlite();
    std::fs::write(database.folder.path().join("steadycat.toml"), "contact.quiet_hours = 'off'").unwrap();
    let served = Served::start(&database);
    let misses_links = || outcome(steadycat(&database).arg("doctor")).1.contains("contact.links has no address");
    assert!(!misses_links());

    let campaign = json!({ "holdout": 0.1, "steps": [{ "after": "1h", "channel": "in_app" }] });
    let save = served.client.put(served.url("/v1/campaigns/billing_issue")).bearer_auth(ADMIN_KEY).json(&campaign);
    assert_eq!(answer(save).await.0, 200);
    assert!(misses_links());
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    let (code, script) = outcome(steadycat(&TestDatabase::sqlite()).args(["completions", "bash"]));
    assert!(code == 0 && script.contains("reconcile") && script.contains("--dry-run"), "{script}");
}
