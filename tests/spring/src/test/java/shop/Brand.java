package shop;

import jakarta.persistence.Entity;
import jakarta.persistence.Id;
import jakarta.persistence.OneToMany;
import java.util.List;

@Entity
public class Brand {
  @Id Long id;
  String name;

  @OneToMany(mappedBy = "brand")
  List<Product> products;

  public String getName() {
    return name;
  }

  public List<Product> getProducts() {
    return products;
  }
}
