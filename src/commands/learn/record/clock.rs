//! Puts the times of several servers on one clock. It does no I/O.
//!
//! `learn` sends each server markers that bear its own time, and finds them again among the server's
//! commands. So a server's clock need not agree with any other, nor with what the server says the time is.

/// Microseconds since the recording began, by the clock of `learn` itself.
pub type Micros = i64;

pub const MILLISECOND: Micros = 1000;
pub const SECOND: Micros = 1000 * MILLISECOND;

/// A clock has been set forward if so many markers in a row are this late.
const MAX_LATE_MARKERS: usize = 30;
const SET_FORWARD: Micros = 20 * MILLISECOND;
/// Two clocks drift apart by no more than one part in this many.
const DRIFT: Micros = 50_000;

/// Writes the text of markers, and tells them from those of another `learn`.
#[derive(Clone)]
pub struct Markers(String);

impl Markers {
    pub fn new() -> Self {
        Self(format!("unstale-learn-{:08x}:", fastrand::u32(..)))
    }

    pub fn text(&self, now: Micros) -> String {
        format!("{}{now}", self.0)
    }

    /// When the marker with this text was sent.
    pub fn sent_at(&self, text: &[u8]) -> Option<Micros> {
        str::from_utf8(text.strip_prefix(self.0.as_bytes())?).ok()?.parse().ok()
    }
}

/// One server's clock.
///
/// The quickest marker sets it, so a command is dated to when `learn` would have had to send it. That
/// keeps an application's commands in their order however far each server is from `learn`.
#[derive(Default)]
pub struct Clock {
    /// When that marker was sent, and how much later the server's clock said that it was.
    quickest: Option<(Micros, i64)>,
    late_markers: usize,
}

impl Clock {
    pub fn note_marker(&mut self, sent_at: Micros, server_time: i64) {
        let offset = server_time - sent_at;
        let bound = self.quickest.map_or(offset, |(then, known)| known + (sent_at - then) / DRIFT);
        self.late_markers = if offset > bound + SET_FORWARD { self.late_markers + 1 } else { 0 };
        if offset <= bound || self.late_markers > MAX_LATE_MARKERS {
            self.quickest = Some((sent_at, offset));
        }
    }

    /// `None` before the first marker.
    pub fn convert(&self, server_time: i64) -> Option<Micros> {
        Some(server_time - self.quickest?.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_markers_are_ignored_and_a_clock_that_is_set_is_followed() {
        let (mut clock, mut rng) = (Clock::default(), fastrand::Rng::with_seed(1));
        for (start, skew) in [(0, 3600 * SECOND), (100, -5 * SECOND), (200, 9 * SECOND)] {
            for number in start..start + 100 {
                let (now, delay) =
                    (number * 50 * MILLISECOND, if number % 5 == 0 { 20 } else { rng.i64(20..9000) });
                clock.note_marker(now, now + skew + delay);
            }
            let error = clock.convert(skew + 77 * SECOND).unwrap() - 77 * SECOND;
            assert!(error.abs() < 50, "{error}");
        }
    }
}
