//! A PostgreSQL server of our own, on loopback, that goes away with this process however that ends.

use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

pub struct Cluster {
    pub port: u16,
    folder: PathBuf,
    /// Waits for its standard input to close, then stops the server and deletes the folder.
    janitor: Child,
}

impl Cluster {
    /// Durability settings are PostgreSQL's defaults. `settings` are further lines of `postgresql.conf`.
    pub fn start(settings: &str) -> Self {
        Self::start_with_files(settings, &[])
    }

    /// `files` are written into the data folder first, readable only by the server. `{folder}` in `settings` stands
    /// for that folder.
    pub fn start_with_files(settings: &str, files: &[(&str, &str)]) -> Self {
        let folder = PathBuf::from(run(as_owner("mktemp").args(["-d", "-t", "steadycat-pg.XXXXXX"]), "").trim());
        let script = r#"read -r _; "$0" -D "$1" -m immediate stop; rm -rf "$1""#;
        let mut janitor = as_owner("sh");
        janitor.args(["-c", script]).arg(program("pg_ctl")).arg(&folder);
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut janitor, 0);
        let janitor = janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();

        let options = ["--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C"];
        run(as_owner(program("initdb")).args(options).arg(&folder), "");
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let settings =
            format!("listen_addresses = '127.0.0.1'\nport = {port}\nunix_socket_directories = ''\n{settings}\n");
        let settings = settings.replace("{folder}", &folder.to_string_lossy());
        for (name, text) in files.iter().chain(&[("postgresql.conf", settings.as_str())]) {
            run(as_owner("sh").args(["-c", r#"umask 077; cat >> "$0""#]).arg(folder.join(name)), text);
        }
        let cluster = Self { port, folder, janitor };
        cluster.resume();
        cluster
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{database}", self.port)
    }

    /// Returns the new database's URL.
    pub fn create_database(&self, name: &str) -> String {
        psql(&self.url("postgres"), &format!("CREATE DATABASE {name}"));
        self.url(name)
    }

    /// Stops the server as a crash would.
    pub fn crash(&self) {
        run(self.pg_ctl().args(["-m", "immediate", "stop"]), "");
    }

    /// Sends a signal, such as `STOP` or `CONT`, to the server and to each of its processes.
    pub fn signal(&self, name: &str) {
        let script = r#"pid=$(head -n 1 "$0/postmaster.pid"); kill -"$1" "$pid"; pkill -"$1" -P "$pid""#;
        run(Command::new("sh").args(["-c", script]).arg(&self.folder).arg(name), "");
    }

    pub fn resume(&self) {
        run(self.pg_ctl().arg("-l").arg(self.folder.join("log")).arg("start"), "");
    }

    fn pg_ctl(&self) -> Command {
        let mut command = as_owner(program("pg_ctl"));
        command.arg("-w").arg("-D").arg(&self.folder);
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        let _ = self.janitor.wait();
    }
}

pub(crate) fn psql(url: &str, sql: &str) -> String {
    run(Command::new(program("psql")).args(["-XqAt", "-v", "ON_ERROR_STOP=1", url]), sql).trim().to_owned()
}

pub(crate) fn run(command: &mut Command, input: &str) -> String {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.unwrap_or_else(|error| panic!("{command:?}: {error}; is PostgreSQL installed?"));
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Debian keeps the server's programs off the path.
pub(crate) fn program(name: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions
        .map(|version| version.path().join("bin").join(name))
        .filter(|path| path.exists())
        .max()
        .unwrap_or(name.into())
}

/// PostgreSQL refuses to run as root.
pub(crate) fn as_owner(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.current_dir(std::env::temp_dir());
    #[cfg(unix)]
    if run(Command::new("id").arg("-u"), "").trim() == "0" {
        use std::os::unix::process::CommandExt;
        let id = |which| run(Command::new("id").args([which, "postgres"]), "").trim().parse().unwrap();
        command.uid(id("-u")).gid(id("-g"));
    }
    command
}
