//! What any replica does for the others: closing a dead one's chains, and ending a run with the list of its chains.

use serde_json::json;

use super::connection::{Database, DatabaseError};
use crate::audit::keys::SigningKey;
use crate::audit::record::{ChainList, ListedChain, Opened, Restart};
use crate::audit::{self, Action, Event, LineWriter, Totals, Why, sha256_hex};
use crate::wire::RunId;

const ABANDONED: &str = "
    select c.run, c.chain, c.seq, c.totals, l.line from outgate.chains c join outgate.log l using (run, chain, seq)
    where c.open and not exists (select from outgate.replicas r where r.id = c.replica) limit 200";

/// Of two replicas that try, one changes the chain's row, and only that one adds lines.
const CLOSE_CHAIN: &str = "
    with closed as (
        update outgate.chains set open = false, seq = seq + 2 where run = $1 and chain = $2 and seq = $3 and open returning 1
    ),
    over as (
        update outgate.listings set ended = now(), why = 'crashed' from closed where run = $1 and kind <> 'run'
        and not exists (select from outgate.chains where run = $1 and chain <> $2 and open)
    )
    insert into outgate.log (run, chain, seq, line)
    select $1, $2, $3 + n, line from closed, unnest($4::text[]) with ordinality as l (line, n) order by n";

/// A replica that has followed the state past a run's end will begin no chain for it.
const ENDING: &str = "
    select id, why from outgate.runs r where stage = 'ending'
    and not exists (select from outgate.replicas where applied < r.revision)
    and not exists (select from outgate.chains where run = r.id and open) limit 200";

const CHAINS: &str = "
    select c.chain, c.totals, l.line from outgate.chains c left join outgate.log l using (run, chain, seq)
    where c.run = $1 order by l.id";

const CLOSE_RUN: &str = "
    with closed as (update outgate.runs set stage = 'ended', answers = '{}' where id = $1 and stage = 'ending' returning why),
    over as (update outgate.listings set ended = now(), why = closed.why from closed where run = $1),
    spent as (delete from outgate.leases using closed where account = 'run ' || $1)
    insert into outgate.log (run, chain, seq, line) select $1, $2, 1, $3 from closed";

pub async fn close_crashed_chains(
    database: &Database,
    key: Option<&SigningKey>,
) -> Result<(), DatabaseError> {
    for row in database.query(ABANDONED, &[]).await? {
        let run: RunId = run_id(row.get(0))?;
        let chain: &str = row.get(1);
        let seq: i64 = row.get(2);
        let totals: Totals = serde_json::from_str(row.get(3))?;
        let last: &str = row.get(4);
        let opened = &Opened { key: key.map(SigningKey::public_base64), ..Opened::default() };
        let restart = Action::Restart(Restart { opened, torn: None, listen: None, totals, terms: None });
        let mut writer = LineWriter::after(&run, chain, seq as u64, last.as_bytes());
        let lines = [(Event::Control(&restart), None), (Event::RunEnd { why: Why::Crashed, totals }, key)]
            .map(|(event, key)| text(writer.write(audit::now(), event, key)));
        database.query(CLOSE_CHAIN, &[&run.as_str(), &chain, &seq, &&lines[..]]).await?;
    }
    Ok(())
}

pub async fn close_runs(database: &Database, key: Option<&SigningKey>) -> Result<(), DatabaseError> {
    for row in database.query(ENDING, &[]).await? {
        let run = run_id(row.get(0))?;
        let why = Why::named(row.get(1));
        let (chains, totals) = chains_of(database, &run).await?;
        let list = ChainList { why, totals, chains: &chains, key: key.map(SigningKey::public_base64) };
        let mut writer = LineWriter::new(&run, &audit::new_chain_id());
        let line = text(writer.write(audit::now(), Event::Control(&Action::ChainList(list)), key));
        database.query(CLOSE_RUN, &[&run.as_str(), &writer.chain(), &line]).await?;
    }
    Ok(())
}

/// A run's totals over all its chains, once its list is written.
pub async fn totals_if_closed(database: &Database, run: &RunId) -> Result<Option<Totals>, DatabaseError> {
    match database
        .query("select from outgate.runs where id = $1 and stage = 'ended'", &[&run.as_str()])
        .await?
        .len()
    {
        0 => Ok(None),
        _ => Ok(Some(chains_of(database, run).await?.1)),
    }
}

/// A chain whose last line is gone is listed all the same, so that the run does not verify without it.
async fn chains_of(database: &Database, run: &RunId) -> Result<(Vec<ListedChain>, Totals), DatabaseError> {
    let rows = database.query(CHAINS, &[&run.as_str()]).await?;
    let totals = rows.iter().map(|row| serde_json::from_str::<Totals>(row.get(1))).sum::<Result<_, _>>()?;
    let listed = |row: &tokio_postgres::Row| {
        let last: Option<&str> = row.get(2);
        ListedChain { chain: row.get(0), head: sha256_hex(last.unwrap_or_default().as_bytes()) }
    };
    Ok((rows.iter().map(listed).collect(), totals))
}

pub(super) fn run_id(text: &str) -> Result<RunId, serde_json::Error> {
    serde_json::from_value(json!(text))
}

/// Gives a line as text, without its line end.
pub(super) fn text(line: &[u8]) -> String {
    String::from_utf8_lossy(line.trim_ascii_end()).into_owned()
}
