//! Every route, page and command that reads the database, at several sizes of it.

mod population;
mod requests;

use std::time::{Duration, Instant};

use steadycat_testkit::{TestDatabase, peak_megabytes, steadycat};

use self::population::{Population, Sample};
use crate::measure::{millis_since, print_header, run_command};
use crate::{Bench, Database, http, revenuecat_settings};

type Column = Vec<(String, f64)>;

pub async fn run(bench: &Bench) {
    let (mut titles, mut columns) = (vec!["Median ms, unless stated".to_owned()], Vec::new());
    for kind in Database::BOTH.into_iter().filter(|kind| bench.cli.includes(kind.name())) {
        for &customers in &bench.cli.sizes {
            titles.push(format!("{}, {customers}", kind.name()));
            columns.push(measure(bench, kind, customers).await);
        }
    }
    print_header(&titles.iter().map(String::as_str).collect::<Vec<_>>());
    for (name, _) in &columns[0] {
        let cell = |column: &Column| column.iter().find(|(of, _)| of == name).map(|(_, figure)| format!("{figure:.1}"));
        let cells: Vec<_> = columns.iter().map(|column| cell(column).unwrap_or_default()).collect();
        println!("| {name} | {} |", cells.join(" | "));
    }
}

async fn measure(bench: &Bench, kind: Database, customers: usize) -> Column {
    let (database, sink) = (bench.fresh(kind), http::sink().await);
    let settings =
        format!("{}sweep = false\nrate_limit_share = 1.0\n{}", revenuecat_settings(&sink), population::settings(&sink));
    let population = Population::new(customers);
    let fill = || population.fill(&database, &settings);
    let mut column = std::thread::scope(|scope| scope.spawn(fill).join().unwrap());
    column.push(("Bytes per event".into(), database.bytes() as f64 / population.events() as f64));

    let started = Instant::now();
    let server = bench.serve(&database, &settings);
    column.push(("`serve` until it listens".into(), millis_since(started)));
    // The server makes its first report of the experiments as it starts.
    tokio::time::sleep(Duration::from_secs(3)).await;
    let (explained, samples) = population.samples.split_first().unwrap();
    column.extend(requests::time_each(server.address, samples).await);
    column.push(("Server, peak MB".into(), peak_megabytes(server.pid()).unwrap()));
    drop(server);
    column.extend(commands(bench, &database, explained, customers));
    column
}

fn commands(bench: &Bench, database: &TestDatabase, sample: &Sample, customers: usize) -> Column {
    let rows = (0..customers / 10).map(|number| format!("moved-{number},credits,{}\n", 1 + number % 500));
    let csv = "app_user_id,currency,balance\n".to_owned() + &rows.collect::<String>();
    std::fs::write(database.folder.path().join("tenth.csv"), csv).unwrap();
    let mut commands = vec![
        ("explain ID", vec!["explain", &sample.user]),
        ("rebuild", vec!["rebuild"]),
        ("import --balances, for a tenth", vec!["import", "--balances", "tenth.csv"]),
    ];
    commands.extend(database.is_sqlite().then(|| ("backup FILE", vec!["backup", "copy.db"])));
    let time = |(name, arguments): (&str, Vec<&str>)| {
        let (seconds, megabytes) = run_command(steadycat(&bench.steadycat, database).args(arguments));
        [(format!("`{name}`, ms"), seconds * 1000.0), (format!("`{name}`, peak MB"), megabytes)]
    };
    commands.into_iter().flat_map(time).collect()
}
