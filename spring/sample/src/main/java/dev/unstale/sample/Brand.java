package dev.unstale.sample;

import jakarta.persistence.Entity;
import jakarta.persistence.Id;

/** A maker of products. */
@Entity
@SuppressWarnings("NullAway.Init")
public class Brand {
  @Id private Long id;
  private String name;

  public Long getId() {
    return id;
  }

  public String getName() {
    return name;
  }
}
