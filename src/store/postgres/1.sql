-- Version 1. A released migration never changes; a later version adds a file.

-- One row. Every change to runs or suspensions raises the revision in its own statement, and so waits for the
-- change before it. Revisions are therefore committed in their order.
create table outgate.state (revision bigint not null);
insert into outgate.state values (0);

-- Deleting a row fences its replica: each of its writes of lines or leases first locks the row.
create table outgate.replicas (
    id text primary key,
    about text not null,
    applied bigint not null default 0,
    seen timestamptz not null default now()
);

create table outgate.runs (
    id text primary key,
    revision bigint not null,
    -- An ending run is refused, and waits for the list of its chains.
    stage text not null default 'live' check (stage in ('live', 'ending', 'ended')),
    why text,
    client text,
    env text not null,
    spec text not null,
    answers text not null default '{}'
);
create index on outgate.runs (revision);
create index on outgate.runs (id) where stage = 'ending';
create unique index one_run_for_an_address on outgate.runs (client) where stage = 'live';

create table outgate.suspensions (env text primary key, by text not null);

-- What each replica holds of a budget, what it has spent included.
create table outgate.leases (
    account text,
    counter text,
    replica text,
    held bigint not null,
    spent bigint not null,
    round bigint not null,
    primary key (account, counter, replica)
);

-- With no policy, only the table's owner sees a row, whatever a reader is granted.
create table outgate.secrets (name text primary key, value text not null);
alter table outgate.secrets enable row level security;

-- A row for each run that the log has.
create table outgate.listings (
    run text primary key,
    kind text not null,
    env text not null default '',
    labels text not null default '{}',
    label_words text not null default '',
    started timestamptz not null default now(),
    ended timestamptz,
    why text
);
create index on outgate.listings (started);
create index on outgate.listings (ended);

create table outgate.chains (
    run text,
    chain text,
    replica text not null,
    seq bigint not null,
    totals text not null,
    open boolean not null,
    primary key (run, chain)
);
create index on outgate.chains (replica) where open;

-- Lines are text, since jsonb would rewrite them and break their hashes.
create table outgate.log (
    run text,
    chain text,
    seq bigint,
    line text not null,
    -- For a `prune` record of a chain's first lines: that chain.
    vouches_for text,
    id bigint generated always as identity,
    xid xid8 not null default pg_current_xact_id(),
    stored timestamptz not null default now(),
    primary key (run, chain, seq)
);
create index on outgate.log (xid);

-- Sets what `me` holds of each counter: at least its floor, and as much of what it wants as the others leave.
-- It gives no row to a replica that is fenced. The accounts come sorted, so that two calls cannot deadlock.
create function outgate.lease(
    me text, this_round bigint, accounts text[], counters text[],
    spents bigint[], floors bigint[], wants bigint[], budgets bigint[]
) returns table (granted bigint, spent_elsewhere bigint) language plpgsql as $$
declare
    held_elsewhere bigint;
begin
    perform from outgate.replicas where id = me for key share;
    if not found then return; end if;
    for i in 1 .. cardinality(accounts) loop
        perform pg_advisory_xact_lock(hashtextextended(accounts[i], 0));
        -- Nobody knows how much of its lease a dead replica has spent, so all of it counts.
        select coalesce(sum(l.held), 0), coalesce(sum(case when r.id is null then l.held else l.spent end), 0)
            into held_elsewhere, spent_elsewhere
            from outgate.leases l left join outgate.replicas r on r.id = l.replica
            where l.account = accounts[i] and l.counter = counters[i] and l.replica <> me;
        granted := greatest(floors[i], least(wants[i], budgets[i] - held_elsewhere));
        -- A call that its replica had given up on must not undo a later one.
        insert into outgate.leases as l (account, counter, replica, held, spent, round)
            values (accounts[i], counters[i], me, granted, spents[i], this_round)
            on conflict (account, counter, replica) do update
            set held = excluded.held, spent = excluded.spent, round = excluded.round where l.round < excluded.round;
        return next;
    end loop;
end $$;
