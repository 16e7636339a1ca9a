# Common names for the Chinook sample database:
#
#   coppice market serve postgres://reader@db/chinook --mapping configs/mappings/chinook.yaml \
#     --table Customer --table Invoice --price 20
#
# A mapping offers nothing by itself. Tables and columns that it leaves out keep their own names.

# Tables of different applications are never joined, whatever their keys are called.
application: chinook

tables:
  Customer:
    subject: sales
    columns:
      LastName: Contact
      Company: CompanyName
    # Each value becomes a word, so "contacts in Brazil" is understood.
    values: [Country]
  Invoice:
    name: Sale
    subject: sales
    columns:
      InvoiceId: SaleId
      InvoiceDate: SaleDate
    # Only these rows can be read.
    where: InvoiceDate >= '2022-01-01'

words:
  - {word: who, means: Contact}
  - {word: client, class: entity, means: Customer}
  - {word: large, class: value, means: Total > 20}
