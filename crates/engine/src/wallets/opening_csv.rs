//! Reads opening balances from a CSV file, as spreadsheets save it.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use steadycat_core::{Environment, MAX_AMOUNT};

use super::{OpeningBalance, parse_expiry};
use crate::sheet::{self, Sheet, Text, folded};

const CUSTOMER: [&str; 8] = ["appuserid", "customerid", "userid", "appuser", "customer", "user", "alias", "id"];
const BALANCE: [&str; 3] = ["balance", "openingbalance", "amount"];
const CURRENCY: [&str; 4] = ["currency", "currencycode", "virtualcurrency", "code"];
const EXPIRY: [&str; 7] = ["expiresat", "expires", "expiry", "expireson", "expirydate", "expiration", "expirationdate"];

/// Where each thing is in a row.
struct Header {
    customer: usize,
    environment: Option<usize>,
    expiry: Option<usize>,
    /// A column of amounts, and the column or the code that gives their currency.
    amounts: Vec<(usize, Result<usize, String>)>,
}

/// The balances with the number of each one's line, and the columns that are not used.
type Parsed = (Vec<(u64, OpeningBalance)>, Vec<String>);

/// The error lists every fault.
pub fn parse_opening_balances(text: &str, currencies: &BTreeSet<&str>) -> Result<Parsed, Vec<String>> {
    let (text, unreadable) = (text.trim_start_matches('\u{feff}'), |error: std::io::Error| vec![error.to_string()]);
    let is_header = |names: &[String]| Header::of(names, currencies).is_some();
    let sheet = Text::open(text.as_bytes()).and_then(|text| Sheet::open(text, is_header)).map_err(unreadable)?;
    let Some((header, mut sheet)) = sheet.and_then(|sheet| Some((Header::of(sheet.header(), currencies)?, sheet)))
    else {
        let codes = currencies.iter().join(", ");
        return Err(vec![format!(
            "no header: it needs the columns app_user_id, currency and balance, or app_user_id and one for each currency ({codes})"
        )]);
    };

    let (names, delimiter) = (sheet.header(), sheet.delimiter());
    let ignored = names
        .iter()
        .enumerate()
        .filter(|&(column, name)| !name.is_empty() && !header.uses(column))
        .map(|(_, name)| name.to_owned())
        .collect_vec();
    let telling =
        ignored.iter().filter(|name| ["currenc", "sandbox", "expir"].iter().any(|it| folded(name).contains(it)));
    let mut faults = telling
        .map(|name| {
            format!(
                "the column `{name}` would be ignored; name it `currency`, `environment` or `expires_at`, or remove it"
            )
        })
        .collect_vec();
    let customer = &names[header.customer];
    let rival = ignored.iter().find(|name| folded(customer) != CUSTOMER[0] && may_name_customers(name));
    faults.extend(rival.map(|rival| {
        format!("either `{customer}` or `{rival}` could hold the customers' ids; name the right one `app_user_id`")
    }));
    let (mut balances, mut seen) = (Vec::new(), HashMap::new());
    let (mut line, mut counted) = (1, 0);
    while let Some((_, cells)) = sheet.next_row().map_err(unreadable)? {
        let row = cells.and_then(|cells| header.read(&cells, delimiter, currencies));
        // The reader's own count of lines is off after CRLF and blank lines.
        let start = sheet.start_of_last_row();
        let start = start + text[start..].bytes().take_while(|byte| b"\r\n".contains(byte)).count();
        let skipped = &text[counted..start];
        (line, counted) = (line + skipped.matches('\n').count().max(skipped.matches('\r').count()) as u64, start);
        for parsed in row.unwrap_or_else(|fault| vec![Err(fault)]) {
            match parsed {
                Ok(balance) => {
                    let OpeningBalance { user, environment, currency, expires_at, .. } = balance.clone();
                    match seen.insert((user, environment, currency, expires_at.is_some()), line) {
                        Some(first) => faults
                            .push(format!("line {line}: this customer's {} is also on line {first}", balance.currency)),
                        None => balances.push((line, balance)),
                    }
                }
                Err(fault) => faults.push(format!("line {line}: {fault}")),
            }
        }
    }
    if faults.is_empty() { Ok((balances, ignored)) } else { Err(faults) }
}

/// Beside a better name, a bare `id` numbers the rows.
fn may_name_customers(name: &str) -> bool {
    let name = folded(name);
    let is_telling = ["revenuecat", "subscriber", "user", "customer", "alias"].iter().any(|word| name.contains(word));
    name != "id" && (is_telling || name.ends_with("id"))
}

impl Header {
    fn of(row: &[String], currencies: &BTreeSet<&str>) -> Option<Self> {
        let names = row.iter().map(|name| folded(name)).collect_vec();
        let column = |wanted: &[&str]| wanted.iter().find_map(|wanted| names.iter().position(|name| name == wanted));
        let by_code =
            currencies.iter().filter_map(|&code| Some((column(&[&folded(code)])?, Err(code.to_owned())))).collect_vec();
        let amounts = match (column(&BALANCE), column(&CURRENCY)) {
            (Some(balance), Some(currency)) => vec![(balance, Ok(currency))],
            _ if !by_code.is_empty() => by_code,
            (balance, _) => vec![(balance?, Err((*currencies.iter().exactly_one().ok()?).to_owned()))],
        };
        Some(Self {
            customer: column(&CUSTOMER)?,
            environment: column(&["environment", "env"]),
            expiry: column(&EXPIRY),
            amounts,
        })
    }

    fn uses(&self, column: usize) -> bool {
        let is_amount =
            |(amount, currency): &(usize, Result<usize, String>)| *amount == column || *currency == Ok(column);
        [Some(self.customer), self.environment, self.expiry].contains(&Some(column))
            || self.amounts.iter().any(is_amount)
    }

    fn read(
        &self,
        row: &[Cow<'_, str>],
        delimiter: u8,
        currencies: &BTreeSet<&str>,
    ) -> Result<Vec<Result<OpeningBalance, String>>, String> {
        let cell = |column: usize| row.get(column).map_or("", |cell| cell.trim());
        let user = sheet::user_id(cell(self.customer))?;
        let environment = match self.environment.map(cell).unwrap_or_default() {
            "" => Environment::Production,
            name => name.parse().map_err(|_| format!("`{name}` is not production or sandbox"))?,
        };
        let expires_at = match self.expiry.map(cell).unwrap_or_default() {
            "" | "NULL" | "null" | "\\N" => None,
            written => Some(parse_expiry(written)?),
        };
        let balance = |(column, currency): &(usize, Result<usize, String>)| {
            let written = currency.as_ref().map_or_else(String::as_str, |&column| cell(column));
            let code = currencies
                .get(written)
                .or_else(|| currencies.iter().filter(|code| code.eq_ignore_ascii_case(written)).exactly_one().ok());
            let currency =
                (*code.ok_or_else(|| format!("`{written}` is not in the settings' [currencies]"))?).to_owned();
            let amount = amount(cell(*column), delimiter)?;
            if amount < 0 && expires_at.is_some() {
                return Err("a debt cannot expire".into());
            }
            let expires_at = expires_at.filter(|_| amount != 0);
            Ok(OpeningBalance { user: user.clone(), environment, currency, amount, expires_at })
        };
        // With a column for each currency, an empty cell says that the customer has none of it.
        Ok(self
            .amounts
            .iter()
            .filter(|(column, _)| self.amounts.len() == 1 || !cell(*column).is_empty())
            .map(balance)
            .collect())
    }
}

/// A whole number, perhaps with its thousands grouped or with zero decimals.
fn amount(written: &str, delimiter: u8) -> Result<i64, String> {
    let bracketed = written.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let (sign, number) = bracketed
        .or(written.strip_prefix(['-', '\u{2212}']))
        .map_or((1, written.trim_start_matches('+')), |rest| (-1, rest));
    let marks = number.chars().filter(|c| !c.is_ascii_digit()).collect_vec();
    let mut groups = number.split(|c: char| !c.is_ascii_digit()).collect_vec();
    let whole = || format!("`{written}` is not a whole number");

    let decimal =
        marks.last().filter(|&mark| ".,".contains(*mark) && marks.iter().filter(|other| *other == mark).count() == 1);
    if let Some(&mark) = decimal {
        match groups.last().copied().unwrap_or_default() {
            // Where cells are split by commas, a comma in a number groups thousands.
            last if last.len() == 3 && marks.len() == 1 && mark == ',' && delimiter == b',' => {}
            last if last.len() == 3 && marks.len() == 1 && groups[0].len() <= 3 => {
                return Err(format!("`{written}` could be thousands or decimals; save the column without separators"));
            }
            last if last.bytes().all(|digit| digit == b'0') => drop(groups.pop()),
            _ => return Err(whole()),
        }
    }
    let separators = &marks[..groups.len() - 1];
    let grouped =
        separators.iter().all_equal() && separators.iter().all(|&mark| ".,' \u{a0}\u{202f}\u{2019}".contains(mark));
    let sizes =
        groups.len() == 1 || ((1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|group| group.len() == 3));
    let digits = Some(groups.concat()).filter(|digits| grouped && sizes && !digits.is_empty()).ok_or_else(whole)?;
    digits
        .parse()
        .ok()
        .filter(|&amount| amount <= MAX_AMOUNT)
        .map(|amount: i64| sign * amount)
        .ok_or(format!("`{written}` is above {MAX_AMOUNT}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> String {
        let described =
            |(line, it): &(u64, OpeningBalance)| format!("{line}: {} {} {}", it.user, it.amount, it.currency);
        parse_opening_balances(text, &["credits", "gems"].into())
            .map_or_else(|faults| faults.join("\n"), |(balances, _)| balances.iter().map(described).join(", "))
    }

    #[test]
    fn layouts_that_spreadsheets_save_give_the_same_balances() {
        let cases = [
            ("app_user_id,currency,balance\nA,credits,1200\nB,gems,-5", "2: A 1200 credits, 3: B -5 gems"),
            (
                "sep=;\r\nBalances;;\r\n\r\nUser ID ; Amount;Currency\r\n A ;1 200,00;Credits\r\n;;\r\nB;(5);gems;\r\n",
                "5: A 1200 credits, 7: B -5 gems",
            ),
            ("customer\tcredits\tgems\tnote\rA\t1200\t\t\"two\rlines\"\rB\t\t-5", "2: A 1200 credits, 4: B -5 gems"),
            ("id,app_user_id,currency,balance\n1,\"=\"\"007\"\"\",credits,\"1,200\"", "2: 007 1200 credits"),
        ];
        for (text, expected) in cases {
            assert_eq!(read(text), expected);
        }
    }

    #[test]
    fn a_customer_may_have_one_balance_that_lasts_and_one_that_expires() {
        let text = "user,credits,Expires At\nA,5,\nA,7,2027-03-31";
        let (balances, _) = parse_opening_balances(text, &["credits"].into()).unwrap();
        let expiries = balances.iter().map(|(_, it)| it.expires_at.map(|at| at.to_string())).collect_vec();
        assert_eq!(expiries, [None, Some("2027-04-01T00:00:00Z".into())]);
        assert!(read(&format!("{text}\nA,1,2027-05-31")).contains("line 4: this customer's credits is also on line 3"));
        assert!(read(&format!("{text}\nB,-1,2027-05-31")).contains("line 4: a debt cannot expire"));
        assert!(read(&format!("{text}\nB,1,3/4/2027")).contains("line 4: `3/4/2027` does not say"));
        assert!(read("user,credits,credits_expire\nA,1,").contains("`credits_expire` would be ignored"));
    }

    #[test]
    fn the_column_of_customers_is_never_guessed() {
        for (one, other) in [("id", "revenuecat_id"), ("id", "UUID"), ("customer_id", "user_id"), ("user", "rc_user")] {
            let fault = read(&format!("{one},{other},credits\n1,A,5"));
            assert!(fault.starts_with(&format!("either `{one}` or `{other}`")), "{fault}");
        }
        for header in ["note,id", "id,user_id", "customer_id,app_user_id"] {
            assert_eq!(read(&format!("{header},credits\n1,A,5")), "2: A 5 credits");
        }
    }

    #[test]
    fn each_bad_row_is_named() {
        let rows = "A,credits,1.5\nB,credits,1.200\nC,credits,1,200\nD,gold,1\n,credits,1\n1.2E+15,credits,1\nE,credits,\nF,gems,1\nF,gems,1\nG,gems,12 34";
        let faults = read(&format!("user,currency,balance\n{rows}"));
        let expected = [
            "2: `1.5` is not",
            "3: `1.200` could be",
            "4: it has more cells",
            "5: `gold`",
            "6: the customer's id",
            "7: the spreadsheet",
            "8: `` is not",
            "10: this customer's gems is also on line 9",
            "11: `12 34` is not",
        ];
        assert!(
            faults.lines().count() == expected.len() && expected.iter().all(|part| faults.contains(part)),
            "{faults}"
        );
        assert!(read("user,credits,note\nA,1,\"open\nB,2,").contains("line 2: a quote is not closed"));
        assert!(read("user,credits\nA,1\nTotal,1").contains("line 3: `Total` looks like a sum"));
        assert!(read("user,credits,is_sandbox\nA,1,yes").contains("`is_sandbox` would be ignored"));
        assert!(read("user,balance\nA,1").starts_with("no header"));
    }
}
