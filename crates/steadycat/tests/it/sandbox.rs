use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

fn sandbox(args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_steadycat"));
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).env_clear().arg("sandbox").args(args.split(' '));
    command
}

/// The exit status and all that was printed.
fn run(args: &str) -> (i32, String) {
    let output = sandbox(args).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

struct Serving {
    child: Child,
    port: u16,
}

impl Serving {
    fn start() -> Self {
        Self::of(&mut sandbox("--port 0 --frozen-ago 60d"))
    }

    fn of(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut banner = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut banner).unwrap();
        let port = banner.split([':', ' ']).find_map(|word| word.parse().ok()).unwrap();
        Self { child, port }
    }

    fn run(&self, args: &str) -> (i32, String) {
        run(&format!("{args} --port {}", self.port))
    }

    fn json(&self, args: &str) -> Value {
        let (_, output) = self.run(args);
        serde_json::from_str(&output).unwrap_or_else(|_| panic!("{args}: {output}"))
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn a_running_sandbox_is_driven_from_the_command_line() {
    let serving = Serving::start();
    assert_eq!(serving.json("act alice purchase pro_monthly --store play_store")["event"]["store"], "PLAY_STORE");
    assert_eq!(serving.run("act alice fail_billing --grace 7d").0, 0);
    assert_eq!(serving.json("truth alice")["entitlements"]["pro"]["in_grace"], true);
    assert_eq!(serving.run("act alice pause 7d"), (2, "error: the subscription is in its grace period\n".into()));
    assert_eq!(serving.json("clock --advance 8d")["running"], false);
    assert_eq!(serving.json("truth alice")["entitlements"]["pro"], Value::Null);
    assert_eq!(serving.run("events").1.lines().count(), 4);
    assert_eq!(serving.json("fault server_error 503 --calls 2")[0]["calls"], 2);
}

#[test]
fn a_reader_that_has_gone_is_no_error() {
    let serving = Serving::start();
    assert_eq!(serving.run("act alice purchase pro_monthly").0, 0);
    for args in ["workflow".into(), format!("events --port {}", serving.port)] {
        let (_, writer) = std::io::pipe().unwrap();
        let output = sandbox(&args).stdout(writer).output().unwrap();
        assert!(output.status.success(), "{args}: {output:?}");
    }
}

#[test]
fn the_command_that_the_banner_suggests_reaches_that_sandbox() {
    let mut serving = Serving { child: sandbox("--port 0").stdout(Stdio::piped()).spawn().unwrap(), port: 0 };
    let mut lines = BufReader::new(serving.child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let args = lines.find_map(|line| line.strip_prefix("Try: steadycat sandbox ").map(String::from)).unwrap();
    assert!(args.contains(" --port "), "{args}");
    assert!(run(&args).1.contains("INITIAL_PURCHASE"), "{args}");
}

#[test]
fn checks_exit_by_result() {
    // A sandbox has no webhook route, which makes it an app that refuses every delivery.
    let refusing = Serving::start();
    let drift = format!("workflow entitlement_drift --app http://127.0.0.1:{} --port 0 --patience 0s", refusing.port);
    let cases = [
        ("workflow entitlement_verified_after_purchase", 0, "entitlement_verified_after_purchase: passed"),
        ("workflow webhook_event_verified", 0, "webhook_event_verified: passed"),
        ("run examples/scenarios/grace-period.toml", 0, "grace-period: passed"),
        (&drift, 1, "gave up after 6 attempts"),
        ("workflow entitlement_drift", 2, "name one with --app"),
        ("run missing.toml", 2, "cannot read missing.toml"),
    ];
    for (args, expected_status, expected_text) in cases {
        let (status, output) = run(args);
        assert!(status == expected_status && output.contains(expected_text), "{args}: {status}\n{output}");
    }
}

#[test]
fn the_servers_secrets_are_not_taken_from_the_environment() {
    let app = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = sandbox(&format!("--port 0 --webhook http://{}/", app.local_addr().unwrap()));
    let serving =
        Serving::of(command.envs([("STEADYCAT_WEBHOOK_SECRET", "real"), ("STEADYCAT_WEBHOOK_AUTHORIZATION", "real")]));
    assert_eq!(serving.run("act alice purchase pro_monthly").0, 0);
    let lines = BufReader::new(app.accept().unwrap().0).lines().map(Result::unwrap);
    let head: String = lines.take_while(|line| !line.is_empty()).collect();
    assert!(head.starts_with("POST") && !head.contains("authorization") && !head.contains("signature"), "{head}");
    assert!(!run("run --help").1.contains("STEADYCAT_"));
}
