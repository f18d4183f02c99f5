//! One subscriber for the whole binary, which keeps each thread's records apart.
//!
//! A subscriber per test would race with the other tests over tracing's cache of call sites.

use std::cell::{Cell, RefCell};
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
    /// The name of the span that it happened in.
    pub span: Option<&'static str>,
    pub fields: BTreeMap<&'static str, String>,
}

thread_local! {
    pub static PANICS_ON_TRACE: Cell<bool> = const { Cell::new(false) };
    static KEEPS_TRACE: Cell<bool> = const { Cell::new(false) };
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

/// Runs `work`, and returns the messages of the events at `trace` that it caused on this thread.
pub async fn traced(work: impl Future) -> Vec<String> {
    KEEPS_TRACE.set(true);
    work.await;
    KEEPS_TRACE.set(false);
    let events = EVENTS.take().into_iter().filter(|event| event.level == Level::TRACE);
    events.map(|event| event.fields["message"].clone()).collect()
}

/// The names of the spans that closed on this thread since the last call.
pub fn take_closed_spans() -> Vec<&'static str> {
    CLOSED_SPANS.take()
}

struct Recorder;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Recorder {
    fn on_event(&self, event: &tracing::Event<'_>, context: Context<'_, S>) {
        let span = context.event_span(event).map(|span| span.name());
        let level = *event.metadata().level();
        assert!(level != Level::TRACE || !PANICS_ON_TRACE.get(), "boom");
        if level == Level::TRACE && !KEEPS_TRACE.get() {
            return;
        }
        let mut fields = BTreeMap::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let text = format!("{value:?}");
            fields.insert(field.name(), text.trim_matches('"').to_owned());
        });
        EVENTS.with_borrow_mut(|events| events.push(Event { level, span, fields }));
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let name = context.span(&id).unwrap().name();
        CLOSED_SPANS.with_borrow_mut(|names| names.push(name));
    }
}
