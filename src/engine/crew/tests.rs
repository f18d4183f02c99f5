//! A roster whose workers are played by the test, with no task behind them.

mod idle;
mod roster;
mod visit;

use std::iter;
use std::sync::Arc;
use std::task::Waker;

use super::{Call, Next, Roster, SeatId, Visit};
use crate::admission::Ticket;
use crate::engine::Engine;
use crate::engine::tests::{engine, job};

struct Rig {
    engine: Arc<Engine>,
    roster: Roster,
}

impl Rig {
    fn new(capacity: usize) -> Self {
        Self { engine: engine(capacity), roster: Roster::default() }
    }

    /// Its slot is free again, so there is no end to them.
    fn ticket(&self) -> Ticket {
        let ticket = self.engine.admission.gate.take().unwrap();
        _ = self.engine.admission.gate.free();
        ticket
    }

    fn push(&mut self, jobs: usize) {
        for _ in 0..jobs {
            self.roster.push(job(&self.engine, Some(self.ticket())));
        }
    }

    /// Hires a worker that is on its way.
    fn standby(&mut self) -> SeatId {
        match self.roster.call_from(None, &self.engine) {
            Some(Call::Spawn(seat)) => seat,
            _ => panic!("nobody was hired"),
        }
    }

    /// Hires a worker and has it start a job.
    fn busy(&mut self) -> SeatId {
        self.push(1);
        let seat = self.standby();
        assert!(matches!(self.visit(seat, &mut Visit::default()), Next::Run(_)));
        seat
    }

    /// Hires workers and has them go idle.
    fn idle(&mut self, workers: usize) {
        for seat in Vec::from_iter(iter::repeat_with(|| self.standby()).take(workers)) {
            self.visit(seat, &mut Visit::default());
        }
    }

    fn visit(&mut self, seat: SeatId, visit: &mut Visit) -> Next {
        self.roster.visit(seat, Waker::noop(), visit, &self.engine)
    }
}
