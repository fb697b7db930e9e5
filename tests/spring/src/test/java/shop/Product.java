package shop;

import jakarta.persistence.Entity;
import jakarta.persistence.FetchType;
import jakarta.persistence.Id;
import jakarta.persistence.ManyToOne;

@Entity
public class Product {
  @Id Long id;
  String name;

  @ManyToOne(fetch = FetchType.LAZY)
  Brand brand;
}
