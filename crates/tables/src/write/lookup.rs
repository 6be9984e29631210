//! Finds single rows through the table's `read`.

use itertools::Itertools;
use steadycat_core::{UserId, other_spelling};
use steadycat_store::app_database::AppDatabase;

use super::{Outcome, Write, without_id};
use crate::columns::Columns;
use crate::statement::id_as;
use crate::{Result, Table};

/// Fills in `before`. Like a write, it tries a UUID in the other case if there is no row.
pub(super) fn look_up(table: &Table, mut writes: Vec<&mut Write>, database: &mut dyn AppDatabase) -> Result<()> {
    let Some(read) = table.read.as_ref().filter(|_| !writes.is_empty()) else { return Ok(()) };
    let names = database.column_names(&read.0)?;
    let columns = Columns::of_query(&names, table)?;
    let numbered = || (0..names.len()).map(|index| format!("c{index}"));
    let query = database.prepare(&format!(
        "WITH app_rows ({}) AS ({}) SELECT {} FROM app_rows WHERE c0 = $1",
        numbered().join(", "),
        read.0,
        numbered().map(|column| format!("CAST({column} AS TEXT)")).join(", ")
    ))?;
    let spellings: [fn(&UserId) -> Option<UserId>; 2] = [|user| Some(user.clone()), other_spelling];
    for spelling in spellings {
        let call = |write: &Write| Some((&query, vec![id_as(query.parameters[0], &spelling(&write.user)?)?]));
        let unfound = writes.iter_mut().filter(|write| write.before.is_none() && write.failure().is_none());
        let (asked, calls): (Vec<_>, Vec<_>) =
            unfound.filter_map(|write| call(write).map(|call| (write, call))).unzip();
        for (write, cells) in asked.into_iter().zip(database.first_rows(&calls)?) {
            match cells.map(|cells| columns.read(&cells)).transpose() {
                Ok(row) => write.before = row.flatten(),
                Err(cause) => write.outcome = Outcome::Failed(without_id(&cause, &write.user)),
            }
        }
    }
    Ok(())
}

#[cfg(test)]
#[test]
fn a_row_is_found_in_either_spelling() {
    use steadycat_core::{Environment, Policy, RowState};

    let (stored, file) = ("a0000000-0000-4000-8000-00000000000a", tempfile::NamedTempFile::new().unwrap());
    let table = Table {
        name: "profiles".into(),
        database: steadycat_engine::Location::Sqlite(file.path().into()),
        entitlement: "pro".into(),
        currency: None,
        environment: Environment::Production,
        read: Some(format!("SELECT '{stored}' AS id, 1 AS premium").parse().unwrap()),
        write: None,
    };
    let mut writes = [stored.to_owned(), stored.to_uppercase(), stored.replace('a', "B")].map(|user| Write {
        customer: steadycat_store::CustomerId(1),
        user: UserId::new(user).unwrap(),
        state: RowState::blank(&table.subject(false), &Policy::default(), 0),
        before: None,
        outcome: Outcome::Waiting,
    });
    look_up(&table, writes.iter_mut().collect(), &mut *table.database.connect_as_app().unwrap()).unwrap();
    assert_eq!(writes.map(|write| write.before.and_then(|row| row.active)), [Some(true), Some(true), None]);
}
