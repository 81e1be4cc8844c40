from hepuq.core import claimed as claimed, published as published
