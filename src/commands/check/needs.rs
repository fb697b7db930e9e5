//! Tests what targets use beside their own keys: channels, and keys that a library keeps.

use std::collections::BTreeSet;

use crate::config::{Findings, PipelineConfig};
use crate::redis::{Cache, Error};
use crate::rules::{Owner, readable};
use crate::targets::{self, Need};

pub async fn inspect(config: &PipelineConfig, cache: &Cache, findings: &mut Findings) -> Result<(), Error> {
    let mut tested = BTreeSet::new();
    for (id, rule) in config.rules.iter() {
        let cache = cache.db(rule.route.db);
        for (target, place) in rule.targets.iter().zip(&config.places[&Owner::Rule(id)].targets) {
            let mut missing = Vec::new();
            for need in
                targets::needs(target).into_iter().filter(|need| tested.insert((rule.route.db, need.clone())))
            {
                match need {
                    Need::Channel(channel) if cache.is_channel_off_limits(&channel).await? => {
                        missing.push(format!("&{}", readable(&channel)))
                    }
Need::Subscriber(channel) if cache.has_no_subscriber(&channel).await? => findings.warnings.add(
    place,
    format!(
        "nothing is subscribed to `{}`, so no local copy would be cleared now; if the application is running, \
         compare its `broadcastChannel`, and see that `syncLocal` is on",
        readable(&channel)
    ),
),
                    Need::Key(key) if cache.are_off_limits(std::slice::from_ref(&key)).await?[0] => {
                        missing.push(format!("~{}", readable(&key)))
                    }
                    Need::ExistingKey(key) if cache.types(&[&key]).await?[0].as_deref() == Some("none") => {
                        findings.warnings.add(
                            place,
                            format!(
                                "`{}` is not in Redis, so this target does nothing until the application \
                                 creates it; compare the name and `db`",
                                readable(&key)
                            ),
                        )
                    }
                    _ => {}
                }
            }
            if !missing.is_empty() {
                let missing = missing.join(" ");
                findings.problems.add(
                    place,
                    format!("Redis keeps this user from names that the target uses; allow {missing} with ACL SETUSER"),
                );
            }
        }
    }
    Ok(())
}
