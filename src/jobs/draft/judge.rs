//! Chooses among the tables that have a family's values, and says how sure that is. Pure.

use super::candidate::Worded;
use super::family::{Class, FIELD, Part};
use super::guess::template;
use super::originals;
use super::pile::Contents;
use super::schema::KeyKind;
use super::verify::Verified;
use crate::change::Row;
use crate::rules::{Specimen, Template};

/// Caches keep keys of rows that are gone, and lists that are empty.
const ENOUGH: f64 = 0.5;
const ENOUGH_FOR_LISTS: f64 = 0.2;
/// A table that has this much less of the values is no rival.
const CLEAR_LEAD: f64 = 0.25;
/// Without a name to go by, fewer rows may be chance.
const MANY: usize = 5;
const MAX_RIVALS: usize = 3;

pub type Verdict<'a> = (Verified<'a>, Option<String>);

#[derive(Default)]
pub struct Judgement<'a> {
    /// The best, with the doubt about it if there is one, and then those that the user may prefer.
    pub verdicts: Vec<Verdict<'a>>,
    /// Whether the keys may be the only copy of something.
    pub are_originals: bool,
}

impl Verified<'_> {
    pub fn is_convincing(&self) -> bool {
        match self.candidate.key.kind {
            _ if self.candidate.is_digest => true,
            KeyKind::Indexed if self.candidate.is_named => self.share() >= ENOUGH_FOR_LISTS,
            _ => self.share() >= ENOUGH,
        }
    }

    /// Whether there is no need to look among tables that the keys do not name.
    pub fn settles(&self) -> bool {
        self.is_convincing() && self.candidate.is_named
    }

    /// Whether its values are such that no other table would have them by chance.
    fn is_distinctive(&self, worded: &Worded) -> bool {
        self.candidate.parts.iter().any(|&at| match worded.family.parts[at] {
            Part::Hole(Class::Number) => {
                worded.family.members.iter().all(|member| member.texts[at].len() > 9)
            }
            Part::Hole(Class::Text) => self.found >= MANY,
            Part::Hole(_) => true,
            _ => false,
        })
    }

    /// Whether a rule for it would be refused, since its sweep would match any key.
    fn is_bare(&self) -> bool {
        let table = self.candidate.entity.table();
        let specimen = Specimen { table: table.name(), columns: &table.rules.columns, row: &Row::default() };
        let text = template(&self.pieces, false);
        let key = text.split(FIELD).next().unwrap_or_default();
        Template::pattern(key).map_or(true, |template| specimen.sweeps_any_key(&template))
    }
}

pub fn judge<'a>(worded: &Worded, contents: &Contents, mut all: Vec<Verified<'a>>) -> Judgement<'a> {
    all.retain(|one| !one.is_bare());
    let rank = |one: &Verified| {
        (one.is_convincing(), one.candidate.is_named, std::cmp::Reverse(one.stars()), one.candidate.score)
    };
    all.sort_by(|a, b| rank(b).cmp(&rank(a)).then(b.share().total_cmp(&a.share())));
    let mut all = all.into_iter();
    let Some(best) = all.next() else { return Judgement::default() };
    let mut tables = vec![best.candidate.entity.table().name()];
    let (own, others): (Vec<_>, Vec<_>) = all
        .filter(Verified::is_convincing)
        .partition(|other| std::ptr::eq(other.candidate.entity, best.candidate.entity));
    let others = Vec::from_iter(others.into_iter().filter(|other| {
        let name = other.candidate.entity.table().name();
        let is_new =
            !tables.contains(&name) && other.candidate.entity.whole.or(best.candidate.entity.whole).is_none();
        tables.push(name);
        is_new
    }));
    let (rivals, rest): (Vec<_>, Vec<_>) = others.into_iter().partition(|other| {
        // An abbreviation alone settles nothing.
        let is_open = !best.candidate.is_named
            && (best.candidate.score < 2 || other.candidate.score >= best.candidate.score);
        (rank(other) == rank(&best) || is_open) && other.share() > best.share() - CLEAR_LEAD
    });

    let is_plain =
        best.is_distinctive(worded) || best.candidate.score > 0 && best.found >= MANY && best.share() >= 0.9;

    let sign = originals::sign_of(worded, &best, contents);
    let doubt = match &sign {
        Some(sign) => Some(format!("{sign}, so deleting one may lose it")),
        None if !best.is_convincing() => Some("most of the keys have no row".into()),
        None if !rivals.is_empty() => {
            Some(format!("the same values are in {} tables; keep the right one", rivals.len() + 1))
        }
        None if !best.candidate.is_named && !is_plain => {
            Some("the keys do not name this table, and such numbers are common".into())
        }
        None => None,
    };
    // `user:7:orders` is of the orders, and may hold something of the user too.
    let also = rest.into_iter().find(|other| {
        let [best, other] = [&best.candidate, &other.candidate];
        let is_parent = |&at: &usize| worded.names_column(at, &other.entity.table().name().table);
        doubt.is_none()
            && other.key.kind == KeyKind::Primary
            && other.parts == best.parts
            && other.entity.words != best.entity.words
            && other.parts.iter().all(is_parent)
    });
    let rivals = rivals.into_iter().take(MAX_RIVALS).map(|rival| (rival, doubt.clone()));
    let also = also
        .map(|other| (other, Some("needed only if the cached value has columns of this table too".into())));
    let second_reading = own.into_iter().find(|other| {
        doubt.is_none()
            && other.candidate.score + 1 >= best.candidate.score
            && other.pieces != best.pieces
            && other.stars() == best.stars()
    });
    let second_reading = second_reading.map(|other| {
        (other, Some("the keys fit this column too; if it is the right one, use it instead".into()))
    });
    let mut verdicts = vec![(best, doubt.clone())];
    verdicts.extend(rivals.chain(second_reading).chain(also));
    Judgement { verdicts, are_originals: sign.is_some() }
}
