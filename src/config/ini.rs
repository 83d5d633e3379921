//! The two kinds of INI file that name registries: npm's, as its `ini` package reads them, and pip's, as Python's
//! `configparser` does.

pub struct PipEntry<'a> {
    pub section: &'a str,
    pub key: String,
    pub value: String,
    indent: usize,
}

/// `None` if pip would refuse the text.
pub fn pip_entries(text: &str) -> Option<Vec<PipEntry<'_>>> {
    let mut entries: Vec<PipEntry<'_>> = Vec::new();
    let mut section = None;
    for line in text.split(['\r', '\n']).filter(|line| !line.trim().is_empty() && !is_comment(line)) {
        let indent = line.len() - line.trim_start().len();
        let line = line.trim();
        if let Some(last) =
            entries.last_mut().filter(|last| Some(last.section) == section && indent > last.indent)
        {
            last.value += &format!("\n{line}");
        } else if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.rsplit_once(']')) {
            section = Some(name);
        } else {
            let (key, value) = line.split_once(['=', ':'])?;
            let key = key.trim().trim_start_matches("--").to_lowercase().replace('_', "-");
            entries.push(PipEntry { section: section?, key, value: value.trim().into(), indent });
        }
    }
    Some(entries)
}

/// What follows a heading belongs to that section, and npm has no setting in any.
pub fn npmrc_entries(text: &str) -> Vec<(String, String)> {
    let lines = text.split(['\r', '\n']).take_while(|line| !is_heading(line));
    let entry = |line: &str| {
        let (key, value) = line.split_once('=').unwrap_or((line, "true"));
        (decode(key), decode(value))
    };
    lines.filter(|line| !is_comment(line)).map(entry).filter(|(key, _)| !key.is_empty()).collect()
}

pub fn is_heading(line: &str) -> bool {
    line.starts_with('[') && line.trim_end().ends_with(']')
}

fn decode(text: &str) -> String {
    let text = text.trim();
    if let Some(inner) = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        return inner.into();
    }
    if text.starts_with('"') && text.ends_with('"') {
        return serde_json::from_str(text).unwrap_or_else(|_| text.into());
    }
    let mut decoded = String::new();
    let mut letters = text.chars().peekable();
    while let Some(letter) = letters.next().filter(|letter| !";#".contains(*letter)) {
        let escaped = letters.next_if(|next| letter == '\\' && "\\;#".contains(*next));
        decoded.push(escaped.unwrap_or(letter));
    }
    decoded.trim().into()
}

pub fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with([';', '#'])
}
