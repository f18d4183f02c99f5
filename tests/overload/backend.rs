//! A backend that slows down past a knee.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use rand::{Rng, SeedableRng, rngs::StdRng};
use tokio::{sync::Semaphore, time::sleep};

use crate::ms;

/// What happens to a request past the knee.
#[derive(Clone, Copy)]
pub enum Slowdown {
    /// Latency grows with the load, so throughput stays flat.
    Linear,
    /// Latency grows with the square of the load, so throughput collapses.
    Quadratic,
    /// It waits its turn for one of `knee` servers, whose number is fixed at the start.
    Queue,
}

/// The spread of service times. Each has a mean of 1.
#[derive(Clone, Copy)]
pub enum Noise {
    None,
    Uniform,
    Exponential,
    /// One request in ten takes five times as long.
    Bimodal,
}

impl Noise {
    pub fn draw(self, rng: &mut StdRng) -> f64 {
        match self {
            Self::None => 1.0,
            Self::Uniform => rng.random_range(0.7..1.3),
            Self::Exponential => -(1.0 - rng.random::<f64>()).ln(),
            Self::Bimodal if rng.random_bool(0.1) => 5.0 * self.median(),
            Self::Bimodal => self.median(),
        }
    }

    fn median(self) -> f64 {
        match self {
            Self::None | Self::Uniform => 1.0,
            Self::Exponential => std::f64::consts::LN_2,
            Self::Bimodal => 1.0 / 1.4,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub knee: usize,
    /// The mean latency up to the knee.
    pub service: Duration,
    pub slowdown: Slowdown,
    pub noise: Noise,
}

impl Shape {
    /// The most requests a second that the backend can serve.
    pub fn peak(self) -> f64 {
        self.knee as f64 / self.service.as_secs_f64()
    }

    pub fn unloaded_median(self) -> Duration {
        self.service.mul_f64(self.noise.median())
    }
}

pub struct Backend {
    pub shape: Cell<Shape>,
    /// Every request in flight holds a clone.
    in_flight: Rc<()>,
    servers: Semaphore,
    rng: RefCell<StdRng>,
}

impl Backend {
    pub fn new(shape: Shape) -> Self {
        Self {
            shape: Cell::new(shape),
            in_flight: Rc::default(),
            servers: Semaphore::new(shape.knee),
            rng: RefCell::new(StdRng::seed_from_u64(7)),
        }
    }

    pub async fn call(&self) {
        let shape = self.shape.get();
        let others = Rc::strong_count(&self.in_flight) - 1;
        let _in_flight = Rc::clone(&self.in_flight);
        let load = ((others + 1) as f64 / shape.knee as f64).max(1.0);
        let (factor, _server) = match shape.slowdown {
            Slowdown::Linear => (load, None),
            Slowdown::Quadratic => (load * load, None),
            Slowdown::Queue => (1.0, Some(self.servers.acquire().await.unwrap())),
        };
        let noise = shape.noise.draw(&mut self.rng.borrow_mut());
        // tokio rounds a sleep up to a millisecond, which would lower the peak.
        let millis = shape.service.as_millis() as f64 * factor * noise;
        sleep(ms(millis.round() as u64)).await;
    }
}
