//! No child outlives a run.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use super::{STEADYCAT, command, read, run, shell, write};

fn project(start: &str) -> tempfile::TempDir {
    project_with(start, "")
}

fn project_with(start: &str, settings: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let config = format!(
        "app.start = '{start}'
         app.webhook = 'http://127.0.0.1:{{port}}/'
         {settings}
         products.pro = {{ entitlement = 'pro' }}
         observe.active = {{ command = 'false {{user}}' }}"
    );
    write(folder.path(), "steadycat.verify.toml", &config);
    folder
}

fn eventually(what: &str, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !holds() {
        assert!(Instant::now() < deadline, "{what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A zombie has an empty command line.
fn is_running(pid: &str) -> bool {
    std::fs::read(Path::new("/proc").join(pid).join("cmdline")).is_ok_and(|line| !line.is_empty())
}

#[test]
#[cfg(target_os = "linux")]
fn a_signal_takes_the_app_and_its_children_along() {
    // Only the watchdog is left after a SIGKILL, and a daemon has escaped that.
    for (signal, detach) in [("INT", "setsid"), ("TERM", "setsid"), ("KILL", "")] {
        let folder = project(&format!("trap \"\" INT TERM; {detach} sleep 60 & echo $$ $! >new; mv new pids; wait"));
        let mut verifier = command(STEADYCAT, folder.path()).arg("verify").stdout(Stdio::null()).spawn().unwrap();
        eventually("the app starts", || folder.path().join("pids").exists());
        let pids = read(folder.path().join("pids"));
        eventually("both run", || pids.split_whitespace().all(is_running));
        shell(folder.path(), &format!("kill -{signal} {}", verifier.id()));
        assert!(!verifier.wait().unwrap().success());
        eventually(signal, || !pids.split_whitespace().any(is_running));
    }
}

#[test]
fn an_app_that_does_not_start_is_unproven_with_its_output() {
    let folder = project("echo no database >&2; exit 7");
    let outcome = run(folder.path(), &["verify"]).expect(3, "no database");
    assert_eq!(outcome.receipt["verdict"], "unproven");
    run(folder.path(), &["prove", "--before", ".", "--after", "."]).expect(3, "did not start");
    run(folder.path(), &["verify", "--scenario", "nonesuch"]).expect(2, "no scenario `nonesuch`");
}

#[test]
fn teardown_runs_only_if_the_app_came_up() {
    let other_server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = format!("app.port = {}", other_server.local_addr().unwrap().port());
    for (setting, cause) in [(&*taken, "already listens"), ("app.build = 'false'", "the build ended")] {
        let folder = project_with("true", &format!("{setting}\nhooks.teardown.command = 'touch torn'"));
        run(folder.path(), &["verify"]).expect(3, cause);
        assert!(!folder.path().join("torn").exists(), "{cause}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_stop_command_that_hangs_is_killed() {
    let settings = "app.stop = 'echo $$ >new; mv new pid; exec sleep 600'\napp.start_timeout = '2s'";
    for (start, is_interrupted) in [("exit 1", false), ("touch started; sleep 60", true)] {
        let folder = project_with(start, settings);
        let verifier = command(STEADYCAT, folder.path()).arg("verify").stdout(Stdio::null()).spawn().unwrap();
        let verifier = std::cell::RefCell::new(verifier);
        if is_interrupted {
            eventually("the app starts", || folder.path().join("started").exists());
            shell(folder.path(), &format!("kill -INT {}", verifier.borrow().id()));
        }
        eventually("the verifier ends", || verifier.borrow_mut().try_wait().unwrap().is_some());
        eventually("so does the command", || !is_running(read(folder.path().join("pid")).trim()));
    }
}

#[test]
fn the_usual_authorities_are_trusted_only_beside_an_allowed_host() {
    for (settings, is_trusted) in [("", false), ("network.allow_hosts = ['db.example.invalid']", true)] {
        let folder = project_with("cp $CURL_CA_BUNDLE trusted; exit 1", settings);
        write(folder.path(), "usual.pem", "the usual authority");
        command(STEADYCAT, folder.path()).arg("verify").env("SSL_CERT_FILE", "usual.pem").output().unwrap();
        assert_eq!(read(folder.path().join("trusted")).contains("the usual authority"), is_trusted);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_daemon_that_the_build_starts_ends_with_the_run() {
    let daemon = "setsid sh -c \"echo \\$$ >new; mv new pid; exec sleep 600\"";
    let folder = project_with("exit 1", &format!("app.build = '{daemon} & until [ -e pid ]; do sleep 0.1; done'"));
    run(folder.path(), &["verify"]).expect(3, "did not start");
    eventually("the daemon ends", || !is_running(read(folder.path().join("pid")).trim()));
}
