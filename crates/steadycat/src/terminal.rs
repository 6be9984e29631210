//! Output that several commands share.

use std::io::{ErrorKind, IsTerminal, Write};
use std::time::Duration;

use comfy_table::{Table, presets};
use indicatif::{HumanDuration, ProgressBar, ProgressState, ProgressStyle};
use tracing_subscriber::EnvFilter;

/// Logs go to standard error: for people on a terminal, and as JSON lines otherwise.
pub fn start_logging(default_level: &str) {
    let filter = EnvFilter::try_from_env("STEADYCAT_LOG").unwrap_or_else(|_| EnvFilter::new(default_level));
    // A log that cannot be written, as on a full disk, must not take the server with it.
    let logger =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).log_internal_errors(false);
    // Only the first call counts.
    _ = match std::io::stderr().is_terminal() {
        true => logger.with_target(false).try_init(),
        false => logger.json().flatten_event(true).try_init(),
    };
}

/// Prints to standard output. A reader that stops early, such as `head`, is no error.
pub fn print(text: &str) -> std::io::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Text from outside, made unable to control the terminal.
pub fn plain(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}

pub fn table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(header)
        .add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    table.trim_fmt() + "\n"
}

/// A bar on standard error or, if that is no terminal, a line there every ten seconds.
pub fn progress_bar(unit: &'static str) -> ProgressBar {
    bar(unit, time_left)
}

/// The same, for a caller who knows the time left better, and gives it to [`show_progress`].
pub fn paced_bar(unit: &'static str) -> ProgressBar {
    bar(unit, |_, _, _| String::new())
}

pub fn show_progress(bar: &ProgressBar, done: u64, total: u64, time_left: Duration) {
    bar.set_length(total);
    bar.set_position(done);
    bar.set_message(format!(", {} left", HumanDuration(time_left)));
}

fn bar(unit: &'static str, estimate: fn(Duration, u64, Option<u64>) -> String) -> ProgressBar {
    let template = format!("{{wide_bar}} {{human_pos}}/{{human_len}} {unit}{{left}}{{msg}}");
    let show_left = move |bar: &ProgressState, out: &mut dyn std::fmt::Write| {
        let _ = out.write_str(&estimate(bar.elapsed(), bar.pos(), bar.len()));
    };
    let style = ProgressStyle::with_template(&template).expect("the template is valid").with_key("left", show_left);
    let bar = ProgressBar::new(0).with_style(style);
    if bar.is_hidden() {
        let watched = bar.downgrade();
        std::thread::spawn(move || {
            let pause = || std::thread::sleep(Duration::from_secs(10));
            for bar in std::iter::repeat_with(pause).map_while(|()| watched.upgrade().filter(|bar| !bar.is_finished()))
            {
                let left = estimate(bar.elapsed(), bar.position(), bar.length()) + &bar.message();
                eprintln!("{}/{} {unit}{left}", bar.position(), bar.length().unwrap_or(0));
            }
        });
    }
    bar
}

/// By the average so far.
fn time_left(elapsed: Duration, done: u64, total: Option<u64>) -> String {
    let to_do = total.unwrap_or(0).saturating_sub(done) as f64;
    let left = Duration::try_from_secs_f64(elapsed.as_secs_f64() * to_do / done as f64);
    left.map(|left| format!(", {} left", HumanDuration(left))).unwrap_or_default()
}
