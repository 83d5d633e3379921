//! A request's query. A parameter that is passed over could make a filter find other people's runs.

use super::description::Operation;
use crate::control::messages::RunFilter;
use crate::control::{Error, ErrorKind};

pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(text: &str, operation: &Operation) -> Result<Self, Error> {
        let pairs: Vec<_> = form_urlencoded::parse(text.as_bytes()).into_owned().collect();
        let known: Vec<_> = operation.query_names().collect();
        match pairs.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            Some((name, _)) => {
                let takes = if known.is_empty() { "none".into() } else { known.join(", ") };
                Err(ErrorKind::Invalid
                    .because("unknown parameter")
                    .quoting(format_args!("{name}; this route takes {takes}")))
            }
            None => Ok(Self(pairs)),
        }
    }

    pub fn one(&self, name: &str) -> Result<Option<&str>, Error> {
        match self.all(name).collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [value] => Ok(Some(value)),
            _ => Err(ErrorKind::Invalid.because(format_args!("`{name}` is given twice; keep one"))),
        }
    }

    pub fn flag(&self, name: &str) -> Result<bool, Error> {
        let parsed = self.one(name)?.map_or(Ok(false), str::parse);
        parsed.map_err(|_| ErrorKind::Invalid.because(format_args!("`{name}` is true or false")))
    }

    pub fn run_filter(&self) -> Result<RunFilter, Error> {
        let label = |text: &str| {
            let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
            pair.map(|(key, value)| (key.into(), value.into()))
                .ok_or_else(|| ErrorKind::Invalid.because("write a label as label=K=V"))
        };
        Ok(RunFilter {
            labels: self.all("label").map(label).collect::<Result<_, _>>()?,
            env: self.one("env")?.map(String::from),
            phase: self.one("phase")?.map(String::from),
        })
    }

    /// A command about many runs must not reach everybody's because a variable was empty.
    pub fn labelled_runs(&self) -> Result<RunFilter, Error> {
        let filter = Some(self.run_filter()?).filter(|filter| !filter.labels.is_empty());
        filter.ok_or_else(|| ErrorKind::Invalid.because("name the runs with ?label=K=V"))
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(own, _)| own == name).map(|(_, value)| value.as_str())
    }
}
