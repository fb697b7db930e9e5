package shop;

import jakarta.persistence.Entity;
import jakarta.persistence.Id;

/** Kept in Hibernate's second-level cache. */
@Entity
@jakarta.persistence.Cacheable
@org.hibernate.annotations.Cache(
    usage = org.hibernate.annotations.CacheConcurrencyStrategy.READ_WRITE)
public class Country {
  @Id Long id;
  String name;
}
