//! One seed: three replicas, sandboxes, an operator and some faults, and then a calm in which all is checked.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use outgate::audit::{Actor, Why};
use outgate::control::messages::{AddGrant, StartRun};
use outgate::control::{Controller, Error};
use outgate::proxy::PolicySnapshot;
use outgate::store::Credentials;
use outgate::store::fleet::{CHANGE_TIME, DEAD_AFTER, TERM};
use outgate::wire::RunId;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::checks;
use crate::history::{self, GrantFacts, History, Shared};
use crate::model::Model;
use crate::node::{ENVIRONMENT, Node, Setup};
use crate::traffic::Tunnel;

const STORM: Duration = Duration::from_secs(14);
const RUNS: usize = 4;

pub struct Outcome {
    pub story: Vec<String>,
    pub met: BTreeSet<&'static str>,
    pub broken: Vec<(&'static str, String)>,
}

struct World {
    snapshot: Arc<PolicySnapshot>,
    model: Arc<Model>,
    history: Shared,
    nodes: Mutex<Vec<Arc<Node>>>,
    started_nodes: AtomicUsize,
    storm_end: Instant,
}

/// What an operator learns of a command.
enum Report<T> {
    Done(T),
    Failed,
    /// It failed, and said that it would be undone if need be.
    InDoubt,
    /// Its replica was killed.
    Unanswered,
}

pub fn simulate(setup: &Setup, seed: u64) -> Outcome {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let history = runtime.block_on(async {
        let history = History::new();
        let world = World {
            snapshot: setup.snapshot.clone(),
            model: Model::new(seed, history.clone()),
            history: history.clone(),
            nodes: Mutex::default(),
            started_nodes: AtomicUsize::new(0),
            storm_end: Instant::now() + STORM,
        };
        for _ in 0..3 {
            let node = world.start_node().await;
            world.nodes.lock().push(node);
        }
        sleep(Duration::from_millis(100)).await;
        let mut random = Rng::with_seed(seed);
        let [traffic, suspensions, of_store, of_replicas] = [(); 4].map(|()| random.fork());
        let runs = join_all((0..RUNS).map(|number| world.operate_run(format!("run{number}"), random.fork())));
        let faults = async {
            tokio::join!(biased; world.trouble_the_store(of_store), world.trouble_the_replicas(of_replicas));
            world.await_recovery().await;
        };
        tokio::join!(biased; runs, faults, world.send_traffic(traffic), world.operate_suspensions(suspensions));
        world.check_at_rest(setup).await;
        history
    });
    let history = history.lock();
    Outcome { story: history.story.clone(), met: history.met.clone(), broken: history.broken.clone() }
}

impl World {
    async fn start_node(&self) -> Arc<Node> {
        Node::start(&self.snapshot, &self.model, self.started_nodes.fetch_add(1, Ordering::Relaxed)).await
    }

    fn any_node(&self, random: &mut Rng) -> Arc<Node> {
        random.choice(self.nodes.lock().iter()).unwrap().clone()
    }

    fn tell(&self, event: impl std::fmt::Display) {
        self.history.lock().tell(event);
    }

    fn is_stormy(&self) -> bool {
        Instant::now() < self.storm_end
    }

    async fn command<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send + 'static>(
        &self,
        name: &str,
        node: Arc<Node>,
        command: impl FnOnce(Arc<Controller>, Actor) -> F,
    ) -> Report<T> {
        self.tell(format_args!("{name} on replica {}", node.number));
        let (report, word) =
            match node.spawn(command(node.controller.clone(), Actor::named("operator"))).await {
                Ok(Ok(reply)) => (Report::Done(reply), "is done"),
                Ok(Err(error)) if error.to_string().contains("undoes") => (Report::InDoubt, "is in doubt"),
                Ok(Err(_)) => (Report::Failed, "has failed"),
                Err(error) => {
                    assert!(error.is_cancelled(), "{error}");
                    sleep(CHANGE_TIME).await;
                    (Report::Unanswered, "was not answered")
                }
            };
        self.tell(format_args!("{name} {word}"));
        report
    }

    /// Starts a run, perhaps gives it a grant and revokes that, and perhaps stops it.
    async fn operate_run(&self, id: String, mut random: Rng) {
        let run: RunId = id.parse().unwrap();
        pause(&mut random, 7000).await;
        let request = StartRun { env: ENVIRONMENT.into(), id: Some(run.clone()), ..StartRun::default() };
        let start = async |controller: Arc<Controller>, by| controller.start_run(request, &by).await;
        match self.command(&format!("start {id}"), self.any_node(&mut random), start).await {
            Report::Done(started) => {
                let token = started.0.reply.proxy_url.split([':', '@']).nth(2).unwrap();
                self.history.lock().run(&id).credentials = Some(Credentials::new(&id, token.as_bytes()));
            }
            report => {
                self.history.lock().run(&id).has_failed_to_start = !matches!(report, Report::Unanswered);
                return self.note_failure(&report);
            }
        }
        if random.bool() {
            self.operate_grant(&run, &mut random).await;
        }
        if random.u8(..4) > 0 {
            pause(&mut random, 5000).await;
            self.stop(&run, self.any_node(&mut random)).await;
        }
    }

    async fn operate_grant(&self, run: &RunId, random: &mut Rng) {
        let set = |facts| self.history.lock().run(run.as_str()).grant = facts;
        pause(random, 2000).await;
        set(GrantFacts::Changing);
        let request = AddGrant {
            run: run.clone(),
            rule: "ok.example.test".into(),
            reason: "a test".into(),
            ttl: None,
            raw: false,
        };
        let add = async |controller: Arc<Controller>, by| controller.add_grant(request, &by).await;
        let report = self.command(&format!("grant to {run}"), self.any_node(random), add).await;
        self.note_failure(&report);
        let grant = match report {
            Report::Done(grant) => grant.reply.id,
            Report::Failed => return set(GrantFacts::Absent),
            Report::InDoubt => return set(GrantFacts::InDoubt),
            Report::Unanswered => return,
        };
        set(GrantFacts::Given);
        if random.bool() {
            pause(random, 3000).await;
            set(GrantFacts::Changing);
            let revoke =
                async move |controller: Arc<Controller>, by| controller.revoke_grant(&grant, &by).await;
            if let Report::Done(revoked) =
                self.command(&format!("revoke from {run}"), self.any_node(random), revoke).await
            {
                set(GrantFacts::Absent);
                self.note_unconfirmed(&revoked.unconfirmed);
            }
        }
    }

    async fn stop(&self, run: &RunId, node: Arc<Node>) -> bool {
        self.history.lock().run(run.as_str()).was_told_to_stop = true;
        let id = run.clone();
        let stop = async move |controller: Arc<Controller>, by| controller.stop_run(&id, &by).await;
        let Report::Done(stopped) = self.command(&format!("stop {run}"), node, stop).await else {
            return false;
        };
        self.note_unconfirmed(&stopped.unconfirmed);
        self.history.lock().run(run.as_str()).stopped = Some(stopped.reply);
        true
    }

    async fn operate_suspensions(&self, mut random: Rng) {
        pause(&mut random, 24_000).await;
        while self.is_stormy() {
            let suspend = async |controller: Arc<Controller>, by| controller.suspend(ENVIRONMENT, &by).await;
            if let Report::Done(suspended) =
                self.command("suspend", self.any_node(&mut random), suspend).await
            {
                self.note_unconfirmed(&suspended.unconfirmed);
                let mut history = self.history.lock();
                history.is_suspended = true;
                history.should_end_suspended = true;
            }
            pause(&mut random, 4000).await;
            let was_suspended = std::mem::take(&mut self.history.lock().is_suspended);
            let resume = async |controller: Arc<Controller>, by| controller.resume(ENVIRONMENT, &by).await;
            let report = self.command("resume", self.any_node(&mut random), resume).await;
            self.note_failure(&report);
            match report {
                Report::Failed => self.history.lock().is_suspended = was_suspended,
                Report::InDoubt => {}
                Report::Done(_) | Report::Unanswered => self.history.lock().should_end_suspended = false,
            }
            pause(&mut random, 12_000).await;
        }
    }

    fn note_failure<T>(&self, report: &Report<T>) {
        match report {
            Report::Failed => self.history.lock().meet(history::GIVING_FAILED),
            Report::InDoubt => self.history.lock().meet(history::GIVING_IN_DOUBT),
            Report::Done(_) | Report::Unanswered => {}
        }
    }

    fn note_unconfirmed(&self, replicas: &[String]) {
        if !replicas.is_empty() {
            self.history.lock().meet(history::UNCONFIRMED);
        }
    }

    /// Stopped runs keep trying too, and the traffic outlasts the storm.
    async fn send_traffic(&self, mut random: Rng) {
        while Instant::now() < self.storm_end + TERM {
            pause(&mut random, 700).await;
            let node = self.any_node(&mut random);
            let (pieces, needs_grant) = ([1, 3, 20][random.usize(..3)], random.u8(..3) == 0);
            let history = &mut *self.history.lock();
            history.flows += 1;
            if let Some(credentials) =
                history.run(&format!("run{}", random.usize(..RUNS))).credentials.clone()
            {
                let history_handle = self.history.clone();
                node.spawn(
                    Tunnel {
                        node: node.clone(),
                        history: history_handle,
                        credentials,
                        pieces,
                        needs_grant,
                        number: history.flows,
                    }
                    .run(),
                );
            }
        }
    }

    async fn trouble_the_store(&self, mut random: Rng) {
        let state = &self.model.state;
        pause(&mut random, 6000).await;
        while self.is_stormy() {
            let kind = random.u8(..9);
            let lasts = Duration::from_millis(random.u64(..7000));
            let name = ["a lock", "lost answers", "slowness", "a restart", "pruning", "held-up statements"]
                .get(kind as usize)
                .unwrap_or(&"a lagging standby");
            self.tell(format_args!("the store has {name} for {lasts:?}"));
            match kind {
                0 => state.lock().locked_until = Some(Instant::now() + lasts),
                1 => state.lock().loses_one_answer_in = Some(random.u64(2..10)),
                2 => state.lock().latency = random.u64(50..1500),
                3 => state.lock().is_down = true,
                4 => self.model.prune(),
                5 => state.lock().holds_up_one_statement_in = Some(random.u64(2..6)),
                _ => self.model.begin_to_lag(),
            }
            sleep(if kind == 4 { Duration::ZERO } else { lasts }).await;
            if kind > 5 {
                self.tell("the store fails over");
                state.lock().is_down = true;
                pause(&mut random, 1500).await;
            }
            if state.lock().is_down {
                self.tell("the store is back");
                self.model.come_back();
            }
            state.lock().loses_one_answer_in = None;
            state.lock().holds_up_one_statement_in = None;
            state.lock().latency = 3;
            pause(&mut random, 4000).await;
        }
    }

    async fn trouble_the_replicas(&self, mut random: Rng) {
        pause(&mut random, 16_000).await;
        while self.is_stormy() {
            let place = random.usize(..3);
            let node = self.nodes.lock()[place].clone();
            let kind = random.u8(..8);
            let lasts = Duration::from_millis(random.u64(..13_000));
            let name = ["killed", "replaced", "cut off", "cut off", "cut off"]
                .get(kind as usize)
                .unwrap_or(&"paused");
            self.tell(format_args!("replica {} is {name} for {lasts:?}", node.number));
            match kind {
                0 | 1 => self.history.lock().lost_a_replica = true,
                2..5 => node.cable.set_cut(true),
                _ => node.set_paused(true),
            }
            if kind == 1 {
                let controller = node.controller.clone();
                node.spawn(async move { controller.shut_down(Why::Shutdown).await }).await.unwrap().ok();
            }
            if kind < 2 {
                node.kill();
                let successor = self.start_node().await;
                self.nodes.lock()[place] = successor;
            } else {
                sleep(lasts).await;
                // A run that was stopped meanwhile may be gone by the time that the replica is back.
                if random.bool() {
                    self.model.prune();
                }
                node.cable.set_cut(false);
                node.set_paused(false);
            }
            pause(&mut random, 8000).await;
        }
    }

    /// A replica that is missing after a failover is waited for until it is fenced.
    async fn await_recovery(&self) {
        let faults_ended = Instant::now();
        while !self.nodes.lock().iter().all(|node| node.is_serving()) {
            let waits_for_the_dead = {
                let history = self.history.lock();
                history.lost_a_replica || history.met.contains(history::LOST_WITH_A_REPLICA)
            };
            if faults_ended.elapsed() > if waits_for_the_dead { 2 * DEAD_AFTER } else { TERM } {
                return self
                    .history
                    .lock()
                    .break_promise(checks::RECOVERS, format_args!("not after {:?}", faults_ended.elapsed()));
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn check_at_rest(&self, setup: &Setup) {
        sleep(CHANGE_TIME + Duration::from_secs(1)).await;
        let nodes = self.nodes.lock().clone();
        checks::state_at_rest(&mut self.history.lock(), &nodes);
        let mut live = nodes[0].controller.proxy.runs.live();
        live.sort_by_key(|run| run.id().clone());
        for (run, is_stopped) in
            live.iter().zip(join_all(live.iter().map(|run| self.stop(run.id(), nodes[0].clone()))).await)
        {
            if !is_stopped {
                self.history.lock().break_promise(checks::STOP_ENDS, run.id());
            }
        }
        let deadline = Instant::now() + 3 * DEAD_AFTER;
        let is_closed = || self.model.state.lock().tables.runs.values().all(|run| run.list.is_some());
        while !is_closed() && Instant::now() < deadline {
            sleep(Duration::from_millis(500)).await;
        }
        if !is_closed() {
            self.history.lock().break_unless_lost(checks::STOP_ENDS, "some run has no list");
        }
        let state = self.model.state.lock();
        let history = &mut *self.history.lock();
        for id in Vec::from_iter(history.runs.keys().cloned()) {
            let run = id.parse().unwrap();
            let export = state.archive.get(&run).cloned().unwrap_or_else(|| state.tables.export(&run));
            let held_a_grant = live.iter().any(|live| *live.id() == run && !live.answers().grants.is_empty());
            checks::export(history, &id, &export, setup.key, held_a_grant);
            let sent = history.run(&id).sent.clone();
            history.tell(format_args!("{id} has sent {sent:?}"));
        }
    }
}

async fn pause(random: &mut Rng, most_milliseconds: u64) {
    sleep(Duration::from_millis(random.u64(..most_milliseconds))).await;
}
