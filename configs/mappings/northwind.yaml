# The same common names as chinook.yaml, for the Northwind sample database. Each then answers
# "Get Contact where Country = 'Brazil'", and the cheaper one wins.
application: northwind

tables:
  Customers:
    name: Customer
    subject: sales
    columns:
      ContactName: Contact
  Orders:
    name: Sale
    subject: sales
    columns:
      OrderID: SaleId
      OrderDate: SaleDate
    # A database's own keys are read from it. These are for a view, or a folder of CSV files.
    key: [OrderID]
    references:
      CustomerID: Customers.CustomerID
