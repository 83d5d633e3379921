//! A fleet on a fake clock: real replicas, a model of their database, and seeded faults.
//!
//! `OUTGATE_SIMULATION_SEEDS=FIRST..END` chooses other seeds. With a single seed, its story is printed.
#![allow(clippy::unwrap_used, reason = "tests fail by panicking")]

mod checks;
mod history;
mod model;
mod node;
mod scenario;
mod tables;
mod traffic;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use self::node::Setup;

const SEEDS: Range<u64> = 0..2000;
const THREADS: u64 = 4;
const ENOUGH_FAILURES: usize = 4;

#[test]
fn the_promises_hold_under_seeded_faults() {
    let seeds = std::env::var("OUTGATE_SIMULATION_SEEDS").map_or(SEEDS, |text| {
        let (first, end) = text.split_once("..").unwrap();
        first.parse().unwrap()..end.parse().unwrap()
    });
    let setup = Setup::new();
    let failed_seeds = AtomicUsize::new(0);
    let simulate_share = |share| {
        let own = seeds.clone().filter(move |seed| seed % THREADS == share);
        let needed = own.take_while(|_| failed_seeds.load(Ordering::Relaxed) < ENOUGH_FAILURES);
        Vec::from_iter(needed.map(|seed| {
            let outcome = scenario::simulate(&setup, seed);
            failed_seeds.fetch_add(usize::from(!outcome.broken.is_empty()), Ordering::Relaxed);
            (seed, outcome)
        }))
    };
    let mut outcomes = BTreeMap::new();
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..THREADS).map(|share| scope.spawn(move || simulate_share(share))));
        outcomes.extend(threads.into_iter().flat_map(|thread| thread.join().unwrap()));
    });

    let mut met = BTreeMap::<_, usize>::new();
    let mut broken = BTreeMap::<_, Vec<_>>::new();
    for (seed, outcome) in &outcomes {
        if outcomes.len() == 1 {
            println!("{}", outcome.story.join("\n"));
        }
        outcome.met.iter().for_each(|situation| *met.entry(*situation).or_default() += 1);
        for (promise, detail) in &outcome.broken {
            broken.entry(promise).or_default().push(format!("seed {seed}: {detail}"));
        }
    }
    println!("seeds that met each situation: {met:#?}");
    let describe = |(promise, cases): (_, &Vec<String>)| {
        format!("broken {} times: {promise}\n  {}", cases.len(), cases.join("\n  "))
    };
    assert!(broken.is_empty(), "\n{}", Vec::from_iter(broken.iter().map(describe)).join("\n"));
    // A check that no seed puts to the test shows nothing.
    if seeds == SEEDS {
        for situation in history::SITUATIONS {
            assert!(
                met.get(situation).is_some_and(|&count| count >= 20),
                "too few seeds met this: {situation}"
            );
        }
    }
}

#[test]
fn a_seed_tells_the_same_story_each_time() {
    let setup = Setup::new();
    for seed in 0..20 {
        assert_eq!(
            scenario::simulate(&setup, seed).story,
            scenario::simulate(&setup, seed).story,
            "seed {seed}"
        );
    }
}
