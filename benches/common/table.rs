//! Figures as Markdown.

/// Prints a table whose first row is its head. All columns but the first are aligned right.
pub fn print(rows: &[Vec<String>]) {
    for (number, row) in rows.iter().enumerate() {
        println!("| {} |", row.join(" | "));
        if number == 0 {
            println!("|---|{}", "--:|".repeat(row.len().saturating_sub(1)));
        }
    }
    println!();
}

pub fn median(values: &[f64]) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    Some((sorted.get(sorted.len() / 2)? + sorted.get((sorted.len() - 1) / 2)?) / 2.0)
}

/// Three significant digits, or a whole number with thousands marked.
pub fn figure(value: f64) -> String {
    match value.abs() {
        1000.0.. => {
            let whole = value.round() as i64;
            let thousands = whole / 1000;
            let lead = if thousands.abs() < 1000 { thousands.to_string() } else { figure(thousands as f64) };
            format!("{lead},{:03}", whole.abs() % 1000)
        }
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        1.0.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}
