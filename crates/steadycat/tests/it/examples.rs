use std::process::Command;

use steadycat_testkit::{ADMIN_KEY, API_KEY, TestDatabase};

use crate::served::{answer, eventually, outcome, purchase};
use crate::wallets::{CREDITS, serve_with};

#[tokio::test]
#[ignore = "needs Node and Python"]
async fn the_client_examples_check_spend_and_follow_the_feed() {
    for (program, script) in [("node", "client.mjs"), ("python3", "client.py")] {
        let database = TestDatabase::sqlite();
        let served = serve_with(&database, CREDITS);
        served.deliver(&[purchase("a/b")]).await;
        let run = |arguments: &[&str]| {
            let mut command = Command::new(program);
            command
                .arg(format!("{}/../../examples/client/{script}", env!("CARGO_MANIFEST_DIR")))
                .args(arguments)
                .current_dir(&database.folder);
            outcome(command.env("STEADYCAT_URL", served.url("")).env("STEADYCAT_API_KEY", API_KEY)).1
        };
        let outputs = [
            run(&["check", "a/b", "pro"]),
            run(&["follow"]),
            run(&["spend", "a/b", "30", "job-1"]),
            run(&["spend", "a/b", "30", "job-1"]),
            run(&["spend", "a/b", "30", "job-2"]),
            run(&["follow"]),
            run(&["follow"]),
        ];
        let expected = [
            "access\n",
            "a/b: pro, 50 credits\n",
            "20 left\n",
            "20 left\n",
            "not enough\n",
            "a/b: pro, 20 credits\n",
            "",
        ];
        assert_eq!(outputs, expected, "{script}");

        served.deliver(&[purchase("stays")]).await;
        assert_eq!(answer(served.client.delete(served.url("/v1/customers/a%2Fb")).bearer_auth(ADMIN_KEY)).await.0, 204);
        assert_eq!(run(&["follow"]), "stays: pro, 50 credits\n", "{script}");
        database.sql("INSERT INTO positions VALUES ('restore_pending', 1)");
        let is_recovered =
            async || (database.sql("SELECT 1 FROM positions WHERE name = 'restored_at'") == "1").then_some(());
        eventually("the restore to be dealt with", is_recovered).await;
        assert!(run(&["follow"]).contains("stays: pro, 50 credits\n"), "{script}");
    }
}
