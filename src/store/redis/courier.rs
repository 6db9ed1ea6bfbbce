//! Sees each batch through: splits it where it must, sends it, and sends it again where that helps.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::monitor::Monitor;
use super::patience::Wait;
use super::script::{Form, Reply, SOURCE, Sent};
use super::transport::failure::{Failure, Remedy};
use super::transport::{Grouping, Node};
use crate::error::{Code, Error};
use crate::store::Report;

/// The first tries are not spaced out: one redirect or one stale connection is routine.
const PAUSES_MS: [u64; 7] = [0, 0, 5, 10, 20, 50, 100];

pub struct Courier {
    monitor: Rc<Monitor>,
    /// Tightened for good by an endpoint that hides a cluster.
    grouping: Cell<Grouping>,
    reports: RefCell<Vec<Report>>,
}

/// One script call's worth of steps. Those that get their answer leave it.
struct Parcel {
    steps: Vec<Sent>,
    retention: u64,
    wait: Rc<Wait>,
    /// A copy went unanswered, and Redis may yet run it. Only its deadline rules that out.
    in_doubt: bool,
}

impl Courier {
    pub fn new(monitor: Rc<Monitor>) -> Rc<Self> {
        Rc::new(Self { monitor, grouping: Cell::new(Grouping::Any), reports: RefCell::default() })
    }

    pub fn dispatch(self: &Rc<Self>, steps: Vec<Sent>, retention: u64, wait: Rc<Wait>) {
        let grouping = self.grouping.get().max(self.monitor.transport.grouping());
        self.split(Parcel { steps, retention, wait, in_doubt: false }, grouping);
    }

    pub fn collect(&self, reports: &mut Vec<Report>) {
        reports.append(&mut self.reports.borrow_mut());
    }

    fn split(
        self: &Rc<Self>,
        Parcel { steps, retention, wait, in_doubt }: Parcel,
        grouping: Grouping,
    ) {
        let send = |steps| {
            let parcel = Parcel { steps, retention, wait: wait.clone(), in_doubt };
            self.monitor.spawner.spawn(self.clone().deliver(parcel, grouping));
        };
        if grouping == Grouping::Any {
            return send(steps);
        }
        let with_slot = |sent: Sent| (self.monitor.transport.slot_of(&sent.step.key), sent);
        let mut steps: Vec<_> = steps.into_iter().map(with_slot).collect();
        steps.sort_by_key(|(slot, _)| *slot);
        let mut steps = steps.into_iter().peekable();
        while let Some((slot, first)) = steps.next() {
            let mut group = vec![first];
            while let Some((_, sent)) = steps.next_if(|(next_slot, next)| {
                *next_slot == slot
                    && (grouping == Grouping::SameSlot || next.step.key == group[0].step.key)
            }) {
                group.push(sent);
            }
            send(group);
        }
    }

    async fn deliver(self: Rc<Self>, mut parcel: Parcel, grouping: Grouping) {
        let (wait, mut form) = (parcel.wait.clone(), Form::Sha);
        for tries in 0.. {
            let Some(key) = parcel.steps.first().map(|sent| sent.step.key.clone()) else { return };
            let node = self.monitor.transport.node_of(&key);
            let failure = match wait.on(self.attempt(&mut parcel, &node, form)).await {
                Some(Ok(())) => return,
                Some(Err(failure)) => failure,
                None => wait.timed_out().into(),
            };
            self.monitor.note_failure(&key, &failure);
            form =
                if failure.remedy == Remedy::SendSource { Form::Source(SOURCE) } else { Form::Sha };
            match (failure.remedy, grouping) {
                (Remedy::Split { lasting: true }, Grouping::Any) => {
                    self.grouping.set(Grouping::SameSlot);
                    return self.split(parcel, Grouping::SameSlot);
                }
                (Remedy::Split { .. }, Grouping::Any | Grouping::SameSlot) => {
                    return self.split(parcel, Grouping::SameKey);
                }
                _ => {}
            }
            let hopeless = failure.remedy == Remedy::None;
            parcel.in_doubt |= !hopeless && failure.error.code == Code::Connection;
            if hopeless {
                self.monitor.mark_down(&node, &key, &failure.error);
            }
            if (hopeless && !parcel.in_doubt) || wait.on(pause(tries)).await.is_none() {
                self.monitor.mark_down(&node, &key, &failure.error);
                return self.fail(parcel.steps, &failure.error);
            }
        }
    }

    async fn attempt(
        &self,
        parcel: &mut Parcel,
        node: &Node,
        form: Form<'_>,
    ) -> Result<(), Failure> {
        let Monitor { transport, script, health, .. } = &*self.monitor;
        let key = parcel.steps[0].step.key.clone();
        let clock = self.monitor.greet(node, &key).await?;
        let sent = Instant::now();
        let deadline = clock.at(sent + parcel.wait.left(sent));
        let command = script.batch(form, deadline, parcel.retention, &parcel.steps);
        let reply = Reply::parse(transport.clone().run(&key, &command).await?, parcel.steps.len())?;
        health.borrow_mut().observe_clock(node, reply.now, sent);
        if reply.answers.is_empty() {
            // Nothing was charged. If we are still waiting, the delay or the clock was ours.
            return Err(Failure::resend(parcel.wait.timed_out()));
        }

        let mut failed: Option<Failure> = None;
        let mut reports = self.reports.borrow_mut();
        for (step, value) in std::mem::take(&mut parcel.steps).into_iter().zip(&reply.answers) {
            match script.answer(&step, reply.now, value) {
                Err(failure) if failure.error.code.is_outage() => {
                    failed.get_or_insert(failure);
                    parcel.steps.push(step);
                }
                answer => {
                    let answer = answer.map_err(|failure| failure.error);
                    reports.push(Report { step: step.step, answer, sent });
                }
            }
        }
        failed.map_or(Ok(()), Err).inspect(|()| health.borrow_mut().note_decision())
    }

    fn fail(&self, steps: Vec<Sent>, error: &Error) {
        let sent = Instant::now();
        let report = |Sent { step, .. }| Report { step, answer: Err(error.clone()), sent };
        self.reports.borrow_mut().extend(steps.into_iter().map(report));
    }
}

async fn pause(tries: usize) {
    let pause = PAUSES_MS[tries.min(PAUSES_MS.len() - 1)];
    if pause > 0 {
        tokio::time::sleep(Duration::from_millis(pause)).await;
    }
}
