//! The tables in the docs say what the code does.

use ipnet::IpNet;
use outgate::policy::Rule;
use outgate::policy::address::classify;
use outgate::wire::Reason;

/// What stands between backticks.
fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

fn rows_under<'a>(page: &'a str, heading: &str) -> Vec<&'a str> {
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    section.lines().filter(|line| line.starts_with("| ") && line.contains('`')).collect()
}

#[test]
fn each_faulty_rule_gets_the_advice_shown() {
    let rows = rows_under(include_str!("../../docs/reference/rules.md"), "Regexes");
    assert!(rows.len() > 5);
    for row in rows {
        let mut cells = quoted(row);
        let (result, message) = match Rule::parse(cells.next().unwrap(), "docs".into()) {
            Ok((_, warnings)) => ("| warning |", warnings[0].to_string()),
            Err(error) => ("| error |", error.to_string()),
        };
        assert!(
            row.contains(result) && cells.eq(quoted(&message).filter(|text| *text != "*")),
            "{row}\n{message}"
        );
    }
}

#[test]
fn each_range_has_the_reason_shown() {
    let page = include_str!("../../docs/reference/addresses.md");
    let mut checked = 0;
    for (heading, usual) in [("Non-public", Reason::AddressReserved), ("Metadata", Reason::AddressMetadata)] {
        for row in rows_under(page, heading).into_iter().filter(|row| !row.contains("those below")) {
            let reason = quoted(row).find_map(|cell| cell.parse().ok()).unwrap_or(usual);
            let first = |cell: &str| cell.parse().ok().or(cell.parse().ok().map(|range: IpNet| range.addr()));
            for address in quoted(row).filter_map(first) {
                assert_eq!(classify(address), Some(reason), "{address}");
                checked += 1;
            }
        }
    }
    assert_eq!(checked, 9 + 19 + 21);
}
