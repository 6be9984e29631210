//! The real binary, run as its user would.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::JoinHandle;
use std::time::SystemTime;

use serde_json::Value;

use crate::TestDatabase;

pub const SIGNING_SECRET: &str = "test-signing-secret";
pub const API_KEY: &str = "test-api-key";
pub const ADMIN_KEY: &str = "test-admin-key";

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// The most memory that a running process has had resident.
pub fn peak_megabytes(pid: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")?.trim().parse::<f64>().ok());
    Some(kib? * 1024.0 / 1e6)
}

/// `program` with the test credentials and `database`, and nothing else from this process's environment.
pub fn steadycat(program: impl AsRef<Path>, database: &TestDatabase) -> Command {
    let mut command = Command::new(program.as_ref());
    command.current_dir(database.folder.path()).env_clear().envs([
        ("STEADYCAT_LISTEN", "127.0.0.1:0"),
        ("STEADYCAT_DATABASE_URL", &database.url),
        ("STEADYCAT_WEBHOOK_SECRET", SIGNING_SECRET),
        ("STEADYCAT_API_KEY", API_KEY),
        ("STEADYCAT_ADMIN_KEY", ADMIN_KEY),
    ]);
    command
}

/// A running `steadycat serve`. Dropping it kills it.
pub struct ServerProcess {
    pub address: SocketAddr,
    child: Child,
    log: Option<JoinHandle<String>>,
}

impl ServerProcess {
    /// Returns once the server has logged its address.
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut log = String::new();
        let address = lines.find_map(|line| {
            log += &format!("{line}\n");
            serde_json::from_str::<Value>(&line).ok()?["address"].as_str()?.parse().ok()
        });
        let address = address.unwrap_or_else(|| panic!("the server did not start:\n{log}"));
        let log = std::thread::spawn(move || lines.fold(log, |log, line| log + &line + "\n"));
        Self { address, child, log: Some(log) }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends a signal, such as `TERM` or `KILL`.
    pub fn signal(&self, name: &str) {
        assert!(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.pid())]).status().unwrap().success());
    }

    /// Waits for the process to end, and returns all that it logged.
    pub fn wait(mut self) -> (ExitStatus, String) {
        (self.child.wait().unwrap(), self.log.take().unwrap().join().unwrap())
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
