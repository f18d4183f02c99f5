//! One subscriber for the whole binary, which keeps each thread's records apart.
//!
//! A subscriber per test would race with the other tests over tracing's cache of call sites.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Once;

use tracing::field::Field;
use tracing::span::Id;
use tracing::{Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, Registry};

#[derive(Debug)]
pub struct Event {
    pub level: Level,
    pub fields: BTreeMap<&'static str, String>,
}

thread_local! {
    static EVENTS: RefCell<Vec<Event>> = RefCell::default();
    static CLOSED_SPANS: RefCell<Vec<&'static str>> = RefCell::default();
}

pub fn install() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        tracing::subscriber::set_global_default(Registry::default().with(Recorder)).unwrap();
    });
}

/// This thread's events at `debug` and above, since the last call.
pub fn take_events() -> Vec<Event> {
    EVENTS.take()
}

/// The names of the spans that closed on this thread since the last call.
pub fn take_closed_spans() -> Vec<&'static str> {
    CLOSED_SPANS.take()
}

struct Recorder;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Recorder {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let level = *event.metadata().level();
        if level == Level::TRACE {
            return;
        }
        let mut fields = BTreeMap::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let text = format!("{value:?}");
            fields.insert(field.name(), text.trim_matches('"').to_owned());
        });
        EVENTS.with_borrow_mut(|events| events.push(Event { level, fields }));
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let name = context.span(&id).unwrap().name();
        CLOSED_SPANS.with_borrow_mut(|names| names.push(name));
    }
}
