//! Searching the runs of a store, as the report's catalog searches those of files.

use jiff::Timestamp;

use super::archive::Archive;
use crate::audit::read::ReadError;
use crate::store::{Facet, Listing, Search};

/// Looking for a host reads the runs' lines, so a plain word is taken for one only if it has a dot.
const SEARCH: &str = r#"
    select run, kind, env, labels, (extract(epoch from started) * 1000)::int8,
        (extract(epoch from coalesce(ended, now())) * 1000)::int8, why, allowed, refused
    from outgate.listings l, lateral (
        select coalesce(sum((totals::json->>'allowed')::int8), 0)::int8 as allowed,
            coalesce(sum((totals::json->>'denied')::int8 + (totals::json->>'suppressed')::int8), 0)::int8 as refused
        from outgate.chains where run = l.run
    ) totals
    where kind <> 'prune'
        and ($1::float8 is null or ended is null or ended >= to_timestamp($1))
        and ($2::float8 is null or started <= to_timestamp($2))
        and ($3::bool is null or (ended is not null) = $3)
        and (not $4 or refused > 0 or allowed > 0 and exists (
            select from outgate.log where run = l.run and seq = 1 and strpos(line, '"mode":"report"') > 0))
        and not exists (
            select from unnest($5::text[], $6::text[]) as term (facet, word) where not (
                facet in ('any', 'id') and strpos(lower(run), word) > 0
                or facet in ('any', 'env') and strpos(lower(env), word) > 0
                or facet in ('any', 'label') and strpos(label_words, word) > 0
                or (facet = 'host' or facet = 'any' and strpos(word, '.') > 0) and exists (
                    select from outgate.log where run = l.run and strpos(line, '"event":"decision"') > 0
                        and strpos(substring(line from '"host":"([^"]*)"'), word) > 0)))
    order by started desc offset $7 limit $8"#;

pub fn search(archive: &Archive, search: &Search) -> Result<Vec<Listing>, ReadError> {
    let [since, until] =
        [search.since, search.until].map(|time| time.map(|time| time.as_duration().as_secs_f64()));
    let [skip, most] = [search.skip, search.most].map(|count| i64::try_from(count).unwrap_or(i64::MAX));
    let (facets, words): (Vec<_>, Vec<_>) =
        search.terms.iter().map(|(facet, word)| (name(*facet), word.replace('\0', " "))).unzip();
    let rows = archive.query_briefly(
        SEARCH,
        &[&since, &until, &search.ended, &search.with_refusals, &facets, &words, &skip, &most],
    )?;
    let listing = |row: &tokio_postgres::Row| {
        let [started, last] =
            [4, 5].map(|column| Timestamp::from_millisecond(row.get(column)).unwrap_or_default());
        let [allowed, refused] = [7, 8].map(|column| row.get::<_, i64>(column) as u64);
        let labels = serde_json::from_str(row.get(3)).unwrap_or_default();
        Listing {
            run: row.get(0),
            kind: row.get(1),
            env: row.get(2),
            labels,
            started,
            last,
            ended: row.get(6),
            allowed,
            refused,
        }
    };
    Ok(rows.iter().map(listing).collect())
}

fn name(facet: Facet) -> &'static str {
    match facet {
        Facet::Any => "any",
        Facet::Id => "id",
        Facet::Env => "env",
        Facet::Label => "label",
        Facet::Host => "host",
    }
}
