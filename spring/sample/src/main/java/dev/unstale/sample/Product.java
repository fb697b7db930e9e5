package dev.unstale.sample;

import jakarta.persistence.Entity;
import jakarta.persistence.FetchType;
import jakarta.persistence.Id;
import jakarta.persistence.ManyToOne;
import java.io.Serializable;
import java.math.BigDecimal;

/** Something that the shop sells. Its brand is loaded lazily. */
@Entity
@SuppressWarnings("NullAway.Init")
public class Product {
  @Id private Long id;

  @ManyToOne(fetch = FetchType.LAZY)
  private Brand brand;

  private String name;
  private BigDecimal price;

  /** What the cache and the clients get. */
  public record View(long id, String brand, String name, BigDecimal price)
      implements Serializable {}

  public View view() {
    return new View(id, brand.getName(), name, price);
  }

  public void setPrice(BigDecimal price) {
    this.price = price;
  }
}
